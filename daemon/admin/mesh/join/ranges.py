"""Decides each cluster's Pod ranges, and its `clusterset` ServiceCIDR. No I/O."""

from collections.abc import Iterable, Iterator, Sequence
from ipaddress import collapse_addresses, ip_network
from typing import Any, NamedTuple

from daemon.admin.mesh.clusters import MeshError
from daemon.admin.mesh.join.facts import Facts, Request
from daemon.local.mesh.admission import MAX_RANGES, Accepted, Network
from daemon.runtime.findings import Finding, failure, note, warning

NAME = "clusterset"
ORDINARY = "kubernetes"  # the name of a cluster's first ServiceCIDR
# Nodes no longer reach other hosts in a Service range, so ranges that networks rarely use come
# first. The very first is reserved for benchmarks.
CANDIDATES = {
    4: [ip_network(text) for text in ("198.18.0.0/15", "100.124.0.0/14", "10.248.0.0/14")],
    6: [ip_network(text) for text in ("fd00:240::/108", "fdc1:5e70::/108")],
}

_OWN_ADDRESSES = "imports get addresses from its ordinary Service range"


class Clusterset(NamedTuple):
    """What one cluster does about the ServiceCIDR."""

    used: bool = False  # whether the chart is to name it
    create: tuple[Network, ...] = ()
    remark: Finding | None = None


def pod_ranges(facts: Facts, name: str, request: Request) -> tuple[Network, ...]:
    """Those of --pod-cidr, or else those found. The cluster's own Peer stays if it covers them."""
    if given := request.pod_cidrs.get(facts.context):
        return given
    listed = facts.peers[name].spec.pod_cidrs if name in facts.peers else ()
    try:
        kept = tuple(ip_network(text, strict=False) for text in listed)
    except ValueError:
        kept = ()
    if all(any(_covers(wide, each) for wide in kept) for each in facts.pod_ranges):
        return kept
    return tuple(each for version in (4, 6) for each in _merged(facts.pod_ranges, version))


def service_overlaps(clusters: Sequence[Facts], members: Sequence[Accepted]) -> Iterator[Finding]:
    """A warning for each cluster with a Service range in which a member has Pods."""
    for facts in clusters:
        own = [each for networks in facts.service_cidrs.values() for each in networks]
        for member in members:
            if clash := _overlap(own, member.networks):
                message = (
                    f"its Service range {clash} overlaps the Pods of {member.name}, "
                    "so it will not use a Pod that has the address of one of its Services"
                )
                yield warning(facts.context, "ServiceRange", message)


def clusterset(
    clusters: Sequence[Facts], members: Sequence[Accepted], request: Request
) -> dict[str, Clusterset]:
    """The decision for each context. All get the same range, if they can have it.

    A cluster that cannot have it goes without, since imports would wait for a missing range.
    """
    taken = [(each, f"the Pods of {one.name}") for one in members for each in one.networks]
    for facts in clusters:
        taken += ((each, f"the Nodes of {facts.context}") for each in _around(facts.node_ranges))
        for name, networks in facts.service_cidrs.items():
            if name != _name(facts):
                taken += ((each, f"the Services of {facts.context}") for each in _around(networks))
    existing = [each for facts in clusters for each in facts.service_cidrs.get(_name(facts), ())]
    for network in request.clusterset or ():
        if clash := _clash(network, taken):
            fix = "Give a range that nothing uses, or --clusterset-cidr none."
            raise MeshError(failure("", "Clusterset", f"--clusterset-cidr: {clash}", fix))
    free = [each for v in (4, 6) for each in CANDIDATES[v] if not _clash(each, taken)]
    # The first of each IP family wins.
    chosen: dict[int, Network] = {
        each.version: each for each in reversed([*(request.clusterset or ()), *existing, *free])
    }
    return {facts.context: _decide(facts, chosen, taken, request) for facts in clusters}


def _decide(
    facts: Facts,
    chosen: dict[int, Network],
    taken: Sequence[tuple[Network, str]],
    request: Request,
) -> Clusterset:
    def without(why: str) -> Clusterset:
        return Clusterset(remark=note(facts.context, "Clusterset", f"{why}, so {_OWN_ADDRESSES}"))

    named = facts.value("mcs.clustersetServiceCIDR")
    # A member without the range was joined that way, and would restart to get one.
    settled = facts.is_member and not named and not request.clusterset
    if settled or request.clusterset == () or facts.cilium_runs_mcs or _name(facts) != NAME:
        return Clusterset()
    families = sorted({each.version for each in facts.service_cidrs.get(ORDINARY, ())}) or [4]
    if own := facts.service_cidrs.get(NAME):
        if not {each.version for each in own}.issuperset(families):
            return without(f"its ServiceCIDR {NAME} lacks one of its IP families")
        if other := next((each for each in own if each != chosen[each.version]), None):
            message = (
                f"its ServiceCIDR {NAME} has {other} and not {chosen[other.version]}, "
                "so an import's address differs between the clusters"
            )
            return Clusterset(True, remark=warning(facts.context, "Clusterset", message))
        return Clusterset(True)
    if facts.no_service_cidr:
        return without(facts.no_service_cidr)
    if not all(version in chosen for version in families):
        return without("none of the usual ranges is free (--clusterset-cidr names another)")
    wanted = tuple(chosen[version] for version in families)
    if clash := next(filter(None, (_clash(each, taken) for each in wanted)), None):
        return without(f"the members' range {clash}")
    return Clusterset(True, wanted)


def _name(facts: Facts) -> str:
    """The ServiceCIDR that the cluster's imports use, or would use."""
    named = str(facts.value("mcs.clustersetServiceCIDR") or "").replace(",", " ").split()
    return named[0].lower() if named else NAME


def _around(networks: Iterable[Network]) -> set[Network]:
    """Widens each single address to a /16 or a /64, since its subnet is unknown."""
    return {
        each.supernet(new_prefix=16 if each.version == 4 else 64)
        if each.num_addresses == 1
        else each
        for each in networks
    }


def _clash(network: Network, taken: Iterable[tuple[Network, str]]) -> str:
    owners = (owner for other, owner in taken if _overlap([network], [other]))
    return next((f"{network} overlaps {owner}" for owner in owners), "")


def _overlap(ours: Iterable[Network], theirs: Sequence[Network]) -> Network | None:
    return next((a for a in ours for b in theirs if a.version == b.version and a.overlaps(b)), None)


def _covers(wide: Network, narrow: Network) -> bool:
    return bool(_overlap([wide], [narrow])) and wide.prefixlen <= narrow.prefixlen


def _merged(networks: Iterable[Network], version: int) -> list[Network]:
    """One family's ranges, merged. If a Peer cannot list so many, the smallest are widened."""
    found: list[Any] = [each for each in networks if each.version == version]
    while len(found := list(collapse_addresses(found))) > MAX_RANGES // 2:
        longest = max(each.prefixlen for each in found)
        found = [each.supernet() if each.prefixlen == longest else each for each in found]
    return found
