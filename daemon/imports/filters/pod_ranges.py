"""The filter that keeps each peer's addresses out of the other clusters' Pod ranges."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from socket import AF_INET, AF_INET6, inet_pton
from typing import NamedTuple

from msgspec.structs import replace

from clustermesh.formats.records import Drop
from daemon.imports.decision import Decision
from daemon.local.slices import backends_in
from kube.types import EndpointSlice

FOREIGN_RANGE = "InForeignPodCIDR"


class _Range(NamedTuple):
    """A Pod range. An address is its IP version and then its bytes, so the versions sort apart."""

    first: bytes
    last: bytes
    cluster: str
    cidr: str


def _key(address: IPv4Address | IPv6Address) -> bytes:
    return bytes([address.version]) + address.packed


class PodRanges:
    """The spec.podCIDRs of all the Peers, by which an address has at most one owner."""

    def __init__(self, networks: Mapping[str, Sequence[IPv4Network | IPv6Network]]) -> None:
        listed = (
            _Range(_key(net[0]), _key(net[-1]), cluster, str(net))
            for cluster, own in networks.items()
            for net in own
        )
        self.ranges: list[_Range] = []
        for each in sorted(listed, key=lambda each: (each.last, each.cluster), reverse=True):
            # Two ranges are either apart, or one holds the other. Only the outer one is kept.
            if self.ranges and self.ranges[-1].first <= each.first:
                continue
            if self.ranges and self.ranges[-1].last == each.last:
                self.ranges.pop()
            self.ranges.append(each)
        self.ranges.reverse()
        self._firsts = [each.first for each in self.ranges]

    def screen(
        self, decision: Decision, cluster: str, existing: Sequence[EndpointSlice]
    ) -> Decision:
        """Leaves out the peer's backends that lie in another cluster's range.

        One that the `existing` slices already have only gets a warning. So a new Peer with a wrong
        range takes no endpoint away.
        """
        if not self.ranges:
            return decision
        foreign = [
            Drop(
                backend.address, FOREIGN_RANGE, f"it lies in {held.cidr}, a range of {held.cluster}"
            )
            for backend in decision.backends
            if (held := self._holding(backend.address)) and held.cluster != cluster
        ]
        if not foreign:
            return decision
        standing = {backend.address for backend in backends_in(existing)}
        kept = [drop for drop in foreign if drop.address in standing]
        decision = decision.without([drop for drop in foreign if drop.address not in standing])
        return replace(decision, warnings=(*decision.warnings, *kept))

    def _holding(self, address: str) -> _Range | None:
        version, family = (b"\6", AF_INET6) if ":" in address else (b"\4", AF_INET)
        try:
            packed = version + inet_pton(family, address)
        except OSError:  # an adopted slice may have an ambiguous address, such as 010.0.0.1
            return None
        index = bisect_right(self._firsts, packed) - 1
        return self.ranges[index] if index >= 0 and packed <= self.ranges[index].last else None
