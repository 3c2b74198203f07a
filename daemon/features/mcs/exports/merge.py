"""Merges the exports of one name by the standard's conflict rules. It does no I/O."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from clustermesh.formats.records import MAX_PORTS, Export, Port
from daemon.features.mcs.addresses.book import NO_PEER
from daemon.runtime.findings import some


class Conflict(NamedTuple):
    reason: str
    message: str


class Merged(NamedTuple):
    """The merge of one name's exports. Ports are combined, and the oldest decides the rest."""

    exports: tuple[Export, ...]  # the oldest first
    ports: tuple[Port, ...]
    conflicts: tuple[Conflict, ...]
    dates: Mapping[str, datetime] = {}  # the effective dates of restricted peers' exports
    kept_out: Sequence[Export] = ()  # exports that do not count, because of their peer's policy

    @property
    def winner(self) -> Export:
        return self.exports[0]

    @property
    def clusters(self) -> list[str]:
        return sorted(export.cluster for export in self.exports)

    def chargeable_peers(self, local_cluster: str) -> list[str]:
        """The peers that the import's address may count against; NO_PEER if it is exported here."""
        clusters = [export.cluster for export in self.exports]
        return [NO_PEER] if local_cluster in clusters else clusters

    def families_for(self, available: Collection[str]) -> tuple[str, ...]:
        """The import's IP families in a cluster that has the `available` ones.

        They are the winner's, so that no younger export takes an address away. If the cluster has
        none of those, the next oldest export with an available family decides.
        """
        if not self.winner.ip_families:  # Cilium says nothing of them before 1.19
            return tuple(available)
        usable = (tuple(f for f in e.ip_families if f in available) for e in self.exports)
        return next(filter(None, usable), ())


# The fields that the oldest export decides: the conflict's reason, the field's name, its getter.
_WINNER_TAKES_ALL: Sequence[tuple[str, str, Callable[[Export], object]]] = (
    ("TypeConflict", "type", lambda e: e.type),
    ("SessionAffinityConflict", "session affinity", lambda e: e.session_affinity),
    ("SessionAffinityConfigConflict", "session affinity timeout", lambda e: e.affinity_timeout),
    (
        "InternalTrafficPolicyConflict",
        "internal traffic policy",
        lambda e: e.internal_traffic_policy or "Cluster",
    ),
    ("TrafficDistributionConflict", "traffic distribution", lambda e: e.traffic_distribution),
    ("LabelsConflict", "exported labels", lambda e: e.labels),
    ("AnnotationsConflict", "exported annotations", lambda e: e.annotations),
)


def merge(exports: Iterable[Export]) -> Merged:
    """Merges one or more exports. The oldest wins conflicts, and cluster names break a tie."""
    ordered = tuple(sorted(exports, key=lambda export: (export.created, export.cluster)))
    return Merged(ordered, _ports(ordered), tuple(_conflicts(ordered)))


def refused_ports(offered: Iterable[Port], ports: Iterable[Port]) -> list[Port]:
    """The `offered` ports that the import's `ports` lack, by name, protocol and number."""
    kept = {(port.name, port.protocol, port.number) for port in ports}
    return [port for port in offered if (port.name, port.protocol, port.number) not in kept]


def _ports(exports: Sequence[Export]) -> tuple[Port, ...]:
    by_name: dict[str, Port] = {}
    numbers: set[tuple[str, int]] = set()
    for port in (port for export in exports for port in export.ports):
        taken = port.name in by_name or (port.protocol, port.number) in numbers
        # A Service can have a port without a name only as its one port.
        fits = not by_name or (port.name and "" not in by_name and len(by_name) < MAX_PORTS)
        if fits and not taken:
            by_name[port.name] = port
            numbers.add((port.protocol, port.number))
    return tuple(by_name.values())


def _conflicts(exports: Sequence[Export]) -> Iterator[Conflict]:
    winner, *others = exports
    oldest = f"the oldest export, that of {winner.cluster}"
    if differing := [e.cluster for e in others if set(e.ports) != set(winner.ports)]:
        rule = "the import has them all, and the older export's where two clash"
        yield Conflict("PortConflict", f"ports in {some(differing)} differ from {oldest}: {rule}")
    for reason, field, value in _WINNER_TAKES_ALL:
        if differing := [e.cluster for e in others if value(e) != value(winner)]:
            yield Conflict(reason, f"{field}: {oldest}, wins over {some(differing)}")
    apart = {
        family: [e.cluster for e in others if e.ip_families and family not in e.ip_families]
        for family in winner.ip_families
    }
    if gaps := [f"{f} cannot reach the backends in {some(apart[f])}" for f in apart if apart[f]]:
        yield Conflict("IPFamilyConflict", "; ".join(gaps))
