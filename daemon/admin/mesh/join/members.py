"""Decides each cluster's name and ID, and checks that all members fit together. No I/O."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from hashlib import sha256

from msgspec.structs import replace

from clustermesh.formats.validate import CLUSTER_NAME_RULE, is_cluster_name
from clustermesh.peers.authority import new_authority
from daemon.admin.mesh.clusters import MeshError
from daemon.admin.mesh.join.facts import Facts, Request
from daemon.admin.mesh.peers import spec_of
from daemon.local.mesh.admission import Accepted, Refused, admit
from daemon.local.mesh.peer import ACCEPTED, CONNECTED, Peer, PeerSpec
from daemon.runtime.findings import Finding, failure, warning
from kube.mcs import DatedMeta
from kube.types import Condition

_USUAL_IDS = 255
_CILIUMS_DEFAULT_NAME = "default"


def installed_name(facts: Facts) -> str:
    return str(facts.value("clusterName") or (facts.identity.data.name if facts.identity else ""))


def choose_names(clusters: Sequence[Facts], request: Request) -> dict[str, str]:
    """Each context's name: from --name, the installed chart, Cilium, or the context itself."""
    names: dict[str, str] = {}
    problems = []
    for facts in clusters:
        context, installed = facts.context, installed_name(facts)
        ciliums = facts.cilium.data.get("cluster-name", "").strip() if facts.cilium else ""
        found = (installed, "" if ciliums == _CILIUMS_DEFAULT_NAME else ciliums, context)
        name = request.names.get(context) or next(filter(_is_valid, found), "")
        fix = f"Name it with --name {shlex.quote(f'{context}=NAME')}, in {CLUSTER_NAME_RULE}."
        if not name:
            message = "the context's name cannot be a cluster's name"
            problems.append(failure(context, "NoName", message, fix))
        elif twin := next((other for other, taken in names.items() if taken == name), None):
            message = f"this cluster and that of {twin} are both named {name}"
            problems.append(failure(context, "SameName", message, fix))
        elif holder := _reader_of_namesake(facts, name, clusters):
            message = f"{holder} is connected to another cluster named {name}"
            fix += f"\nIf this one replaces it, first run `clustermesh-sync leave {name}`."
            problems.append(failure(context, "SameName", message, fix))
        elif installed and name != installed and (facts.manager or _has_peers(facts)):
            problems.append(_in_use(facts, "--name", f"is named {installed}"))
        names[context] = name
    if problems:
        raise MeshError(*problems)
    return names


def choose_ids(
    clusters: Sequence[Facts], names: Mapping[str, str], request: Request
) -> dict[str, int]:
    """Each context's ID: from --id, the installed chart or Cilium, or else a free one.

    The search for a free one starts at a hash of the name. Teams that know nothing of each other
    then rarely pick the same, and a run after an interruption picks what the first one did.
    """
    ids = {}
    for facts in clusters:
        installed = int(facts.value("exporter.clusterID") or spec_of(facts.identity).cluster_id)
        ciliums = facts.cilium.cluster_id if facts.cilium else 0
        ids[facts.context] = request.ids.get(facts.context) or installed or ciliums
        if installed and ids[facts.context] != installed and facts.manager:
            raise MeshError(_in_use(facts, "--id", f"has the ID {installed}"))
    for context, name in names.items():
        if ids[context]:
            continue
        listed = [(n, peer.spec.cluster_id) for each in clusters for n, peer in each.peers.items()]
        taken = {*ids.values(), *(number for other, number in listed if other != name)}
        start = int.from_bytes(sha256(name.encode()).digest())
        # A cluster that was built again gets back the ID that its Peers still have.
        former = [number for other, number in listed if other == name]
        choices = (*former, *((start + step) % _USUAL_IDS + 1 for step in range(_USUAL_IDS)))
        ids[context] = next((each for each in choices if each not in taken), 0)
        if not ids[context]:
            fix = f"Remove a cluster with `leave`, or pass --id {context}=ID."
            raise MeshError(failure(context, "NoFreeID", "every ID up to 255 is taken", fix))
    return ids


def peers_of(facts: Facts, given: Mapping[str, PeerSpec]) -> dict[str, Peer]:
    """The members that this cluster accepts, other than those that were given."""
    candidates = (peer for peer in facts.peers.values() if not _refusal(peer))
    verdicts = admit(candidates, Accepted(installed_name(facts), 0))
    accepted = (name for name, verdict in verdicts.items() if isinstance(verdict, Accepted))
    return {name: facts.peers[name] for name in accepted if name not in given}


def check_together(
    given: Mapping[str, PeerSpec], others: Mapping[str, Peer], contexts: Mapping[str, str]
) -> list[Accepted]:
    """Every member, parsed. Raises MeshError if a given one's ID, CA or Pod range clashes.

    `given` and `contexts` are by cluster name. The order of `given` decides who is blamed.
    """
    specs = {name: peer.spec for name, peer in others.items()}
    specs |= {name: _completed(name, spec) for name, spec in given.items()}
    peers = (
        Peer(DatedMeta(name, creation_timestamp=f"{place:04}"), spec)
        for place, (name, spec) in enumerate(specs.items())
    )
    verdicts = admit(peers, Accepted("", 0))
    if problems := list(_refusals(verdicts, contexts)):
        raise MeshError(*problems)
    return [each for each in verdicts.values() if isinstance(each, Accepted)]


def refused_peers(facts: Facts, given: Mapping[str, PeerSpec]) -> Iterator[Finding]:
    """A warning for each Peer that the cluster's daemon refuses, and that will not be rewritten."""
    for name, peer in facts.peers.items():
        if name not in given and (refusal := _refusal(peer)):
            fix = f"Correct it, or remove it with `clustermesh-sync leave {name}`."
            if refusal.reason == "IDClash":
                fix = "Give either cluster another ID with `join --id`, and swap the Peers again."
            why = refusal.message.partition(".\n")[0]
            yield warning(facts.context, refusal.reason, f"it refuses the Peer {name}: {why}", fix)


def current(peer: Peer, type_: str) -> Condition | None:
    """The Peer's condition of that type, unless it is about an earlier spec."""
    wanted = type_, peer.metadata.generation
    return next(
        (c for c in peer.status.conditions if (c.type, c.observed_generation) == wanted), None
    )


def holds(peer: Peer, type_: str) -> bool:
    condition = current(peer, type_)
    return condition is not None and condition.status == "True"


def _refusal(peer: Peer) -> Condition | None:
    accepted = current(peer, ACCEPTED)
    return accepted if accepted and accepted.status == "False" else None


def _refusals(
    verdicts: Mapping[str, Accepted | Refused], contexts: Mapping[str, str]
) -> Iterator[Finding]:
    for name, context in contexts.items():
        if isinstance(verdict := verdicts[name], Refused):
            fixes = {
                "IDClash": f"Give it another: --id {context}=ID",
                "PodCIDRClash": (
                    "Clusters whose Pod ranges overlap cannot be joined. If the Pods do not use "
                    f"that range, give the right one: --pod-cidr {context}=CIDR"
                ),
                "CAClash": "Replace the CA that was copied, with `clustermesh-sync rotate`.",
            }
            fix = fixes.get(verdict.reason, "Correct that in the values of its chart.")
            yield failure(context, verdict.reason, verdict.message, fix)


def _completed(name: str, spec: PeerSpec) -> PeerSpec:
    """The spec with placeholders for what only exists after the install. It is never written."""
    ca = spec.ca or new_authority(name, timedelta(days=1)).certificate_pem.decode()
    return replace(spec, ca=ca, endpoints=spec.endpoints or ("pending.invalid:2379",))


def _is_valid(name: str) -> bool:
    return bool(is_cluster_name(name)) and name != "local"


def _has_peers(facts: Facts) -> bool:
    return facts.is_member and any(name != installed_name(facts) for name in facts.peers)


def _in_use(facts: Facts, flag: str, fact: str) -> Finding:
    how = f"Change it in {facts.manager}" if facts.manager else "To change that, run `leave` first"
    return failure(facts.context, "InUse", f"it already {fact}", f"Leave out {flag}. {how}.")


def _reader_of_namesake(facts: Facts, name: str, clusters: Sequence[Facts]) -> str:
    """The context of a cluster that reads a live peer of this name which has another CA."""
    own = _certificates(facts.identity.data.ca if facts.identity else "")
    for other in clusters:
        peer = other.peers.get(name)
        if peer and holds(peer, CONNECTED) and own.isdisjoint(_certificates(peer.spec.ca)):
            return other.context
    return ""


def _certificates(bundle: str) -> set[str]:
    return set(filter(None, "".join(bundle.split()).split("-----ENDCERTIFICATE-----")))
