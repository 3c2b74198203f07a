"""Decides everything that `join` will change, or refuses. No I/O.

1. Check that each cluster can be a member, and that their clocks agree.
2. Choose names, IDs and Pod ranges, and check them against every member, given or not.
3. Choose the ServiceCIDR, the values and the DNS edits.
4. List the Peers that each cluster is to have.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import astuple, replace

from clustermesh.peers.authority import CLOCK_SKEW
from daemon.admin.mesh.clusters import MeshError
from daemon.admin.mesh.join import corefile, members, ranges, values
from daemon.admin.mesh.join.facts import Chart, Facts, Request, Values
from daemon.admin.mesh.peers import spec_of
from daemon.local.mesh.admission import Network
from daemon.local.mesh.peer import Peer, PeerSpec
from daemon.runtime.findings import Finding, Severity, failure, note, warning

# Stands for the address of a DNS server that is not installed yet.
NO_ADDRESS = "DNS_SERVICE_IP"

_NOTICEABLE_SKEW = 300


class Step(NamedTuple):
    """What `join` does in one cluster."""

    facts: Facts
    name: str
    spec: PeerSpec  # of its Peer; without a CA or endpoints until it has published them
    changes: Values  # by path
    values: Values  # the release's, with those changes
    runs_helm: bool
    service_cidr: tuple[Network, ...]  # to create
    dns_edits: Sequence[corefile.Edit]
    copies: Mapping[str, PeerSpec]  # the Peers that it lacks, of members that were not given

    @property
    def former_entry(self) -> Peer | None:
        """The cluster's own Peer under the name that it had before --name."""
        former = members.installed_name(self.facts)
        return self.facts.peers.get(former) if former != self.name else None


class Plan(NamedTuple):
    steps: Sequence[Step]
    others: Mapping[str, Peer]  # the members that were not given
    remarks: Sequence[Finding]

    def peers_to_write(self, step: Step) -> dict[str, PeerSpec]:
        """The Peers that the cluster lacks, or has in another form. Its own is among them."""
        wanted = {**step.copies, **{each.name: each.spec for each in self.steps}}
        present = {name: peer.spec for name, peer in step.facts.peers.items()}
        return {name: spec for name, spec in wanted.items() if present.get(name) != spec}

    def needs_of_others(self, specs: Mapping[str, PeerSpec]) -> dict[str, list[str]]:
        """For each member that was not given, the given clusters whose Peers it lacks.

        `specs` are their Peers now. One that differs from before is outdated there too.
        """
        before = [(name, p) for each in self.steps for name, p in each.facts.peers.items()]
        changed = {name for name, peer in before if specs.get(name) != peer.spec}
        needs = {}
        for other in self.others:
            has = {n for name, peer in before if name == other for n in peer.status.peers} - changed
            readers = (s.name for s in self.steps if other in s.facts.peers or other in s.copies)
            needs[other] = [name for name in readers if name not in has]
        return needs

    def in_words(self, step: Step) -> list[str]:
        return list(_describe(step, self.peers_to_write(step)))


def plan(clusters: Sequence[Facts], request: Request, chart: Chart) -> Plan:
    """Raises MeshError with what stands in the way."""
    remarks = [*filter(None, map(values.unfit, clusters)), *_clocks(clusters)]
    _raise_errors(remarks)
    names = members.choose_names(clusters, request)
    ids = members.choose_ids(clusters, names, request)
    specs = {}
    for facts in sorted(clusters, key=lambda each: not each.is_member):  # blame the newcomer
        name = names[facts.context]
        pods = tuple(map(str, ranges.pod_ranges(facts, name, request)))
        specs[name] = replace(spec_of(facts.identity, pods), cluster_id=ids[facts.context])
        if not pods:
            message = "its Pod ranges are unknown, so an overlap would go unnoticed"
            fix = f"Give them with --pod-cidr {facts.context}=CIDR"
            remarks.append(note(facts.context, "NoPodRange", message, fix))
    remarks += (each for facts in clusters for each in members.refused_peers(facts, specs))
    known = {names[each.context]: members.peers_of(each, specs) for each in clusters}
    others = {name: peer for peers in known.values() for name, peer in peers.items()}
    everyone = members.check_together(specs, others, {n: c for c, n in names.items()})
    remarks += ranges.service_overlaps(clusters, everyone)
    cidrs = ranges.clusterset(clusters, everyone, request)

    steps = []
    for facts in clusters:
        name, cidr = names[facts.context], cidrs[facts.context]
        needed = values.wanted(facts, request, clusters, name, ids[facts.context], cidr.used)
        changes = values.changes(facts, needed, chart)
        result = values.merged(facts.values, changes)
        copies = _copies(facts, name, {names[each.context]: each for each in clusters}, known)
        if facts.manager and facts.is_member:
            message = f"the chart was installed by {facts.manager}, so join writes only Peers"
            remarks.append(note(facts.context, "NotHelm", message))
            steps.append(Step(facts, name, specs[name], changes, result, False, (), (), copies))
            continue
        healthy = facts.release is not None and facts.release.status == "deployed"
        runs_helm = bool(changes) or not (healthy and facts.identity and facts.has_peer_crd)
        if runs_helm and not request.for_git:
            remarks += filter(None, [values.cannot_install(facts, needed, chart)])
        address = facts.dns_address or NO_ADDRESS
        edits, by_hand = corefile.plan(facts.context, facts.dns_config, address)
        remarks += filter(None, [cidr.remark])
        remarks += by_hand if request.dry_run else ()  # a real run says it with the real address
        steps.append(
            Step(facts, name, specs[name], changes, result, runs_helm, cidr.create, edits, copies)
        )
    _raise_errors(remarks)
    return Plan(steps, others, remarks)


def _copies(
    facts: Facts, name: str, given: Mapping[str, Facts], known: Mapping[str, Mapping[str, Peer]]
) -> dict[str, PeerSpec]:
    """A cluster that is new to another also gets that one's members.

    Clusters that already know each other exchange none, or one that has left would come back. Nor
    does a cluster that was removed while it was dead bring back the members that it had then.
    """
    new = [other for other in given if other != name and other not in facts.peers]
    met = (known[other] for other in new if not _was_removed_by(name, given[other]))
    return {n: peer.spec for peers in met for n, peer in peers.items() if n not in facts.peers}


def _was_removed_by(name: str, facts: Facts) -> bool:
    """Whether the cluster once read `name`, which now has no Peer for it."""
    return name in facts.peers and bool(facts.peers[name].status.version)


def _clocks(clusters: Sequence[Facts]) -> Iterator[Finding]:
    by_clock = sorted(clusters, key=lambda each: each.clock)
    slow, fast = by_clock[0], by_clock[-1]
    if (gap := fast.clock - slow.clock) > _NOTICEABLE_SKEW:
        wrong = max(slow, fast, key=lambda each: abs(each.clock))
        relation = f"ahead of {slow.context}'s" if wrong is fast else f"behind {fast.context}'s"
        message = (
            f"its apiserver's clock is {gap / 60:.0f} minutes {relation}, "
            "and from an hour on one cluster refuses the other's certificates"
        )
        report = failure if gap >= CLOCK_SKEW.total_seconds() else warning
        yield report(wrong.context, "ClockSkew", message, "Synchronize its nodes' clocks with NTP.")


def _raise_errors(findings: Sequence[Finding]) -> None:
    if errors := [each for each in findings if each.severity is Severity.ERROR]:
        raise MeshError(*errors)


def _describe(step: Step, peers: Mapping[str, PeerSpec]) -> Iterator[str]:
    facts, release = step.facts, step.facts.release
    if step.service_cidr:
        yield f"create the ServiceCIDR {ranges.NAME}: {', '.join(map(str, step.service_cidr))}"
    if step.runs_helm:
        if release and release.is_pending:
            yield f"finish revision {release.revision} of the release, which is {release.status}"
        what = f"upgrade the release {release.name}" if release else "install the chart"
        yield f"{what} in {facts.namespace}, and apply its CRDs"
        yield from (f"  {values.in_words(path, value)}" for path, value in step.changes.items())
    for edit in step.dns_edits:
        yield f"forward clusterset.local in the ConfigMap kube-system/{edit.config_map}"
    if former := step.former_entry:
        yield f"delete the Peer {former.metadata.name}, which has its former name"
    if new := [name for name in peers if name not in facts.peers]:
        yield f"create the Peer{'s' * (len(new) > 1)} {', '.join(new)}"
    for name in filter(facts.peers.__contains__, peers):
        old, spec = facts.peers[name].spec, peers[name]
        pairs = zip(
            ("ID", "endpoints", "CA", "Pod ranges"), astuple(old), astuple(spec), strict=True
        )
        yield f"update the {', '.join(label for label, a, b in pairs if a != b)} of the Peer {name}"
