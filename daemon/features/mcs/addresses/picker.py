"""Picks a new derived Service's addresses, within the limits of each range and peer. No I/O.

1. An import gets back the addresses that it has claimed, unless another Service has one.
2. For each other family, it gets the first free choice in the ClusterSet range.
3. Without such a range for the family, it gets one in the ordinary Service range.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from daemon.features.mcs.addresses.book import AddressBook, Claim, Pool
from daemon.features.mcs.addresses.ranges import (
    Network,
    NoAddressError,
    Ranges,
    can_allocate,
    family_of,
    ordinary_order,
)
from kube.cache.store import Name

FAMILIES = ("IPv4", "IPv6")


class Request(NamedTuple):
    """One import's request for addresses.

    It gets an address for each of the cluster's `families`, since a Service cannot get one later.
    `needed` are the families that the import exports, and `pin` is its clusterset-ip annotation.
    """

    name: Name
    families: Sequence[str]
    needed: Sequence[str]
    pin: str
    is_free: Callable[[str], bool]  # whether nothing but this import has the address
    is_allocated: Callable[[str], object]  # whether the apiserver has yet to release it


class Picker:
    """Picks addresses from fixed ranges. `ordinary` is the cluster's Service range, if known."""

    def __init__(self, book: AddressBook, ranges: Ranges, ordinary: Sequence[Network]) -> None:
        self.ranges, self.ordinary = ranges, ordinary
        self._book = book
        self._ordinary_pools = _pools(ordinary, ordinary=True)
        apart = [n for n in ranges.networks if not any(map(n.overlaps, ordinary))]
        # A ClusterSet range that overlaps the ordinary range is counted in the ordinary pool.
        self._named_pools = self._ordinary_pools | _pools(apart, ordinary=False)
        book.set_pools([*self._ordinary_pools.values(), *self._named_pools.values()])

    def pick(self, request: Request, peers: Sequence[str]) -> Claim:
        """Picks the import's addresses, and counts them against the first of `peers` with room.

        A family whose range is unknown is left to the apiserver. Raises NoAddressError.
        """
        claimed, needed = self._book.claims.get(request.name, Claim()).addresses, request.needed
        kept = {
            family_of(ip): ip for ip in filter(request.is_free, claimed) if self.is_in_a_range(ip)
        }
        if self.ranges.names and not any(f in kept or self.ranges.has(f) for f in needed):
            raise self.ranges.why_none(needed[0])
        errors = []
        for peer in peers:
            try:
                addresses = [kept.get(f) or self._new(request, f, peer) for f in request.families]
            except NoAddressError as error:
                errors.append(error)
            else:
                return Claim(tuple(filter(None, addresses)), peer)
        raise errors[0]

    def _new(self, request: Request, family: str, peer: str) -> str | None:
        if self.ranges.has(family):
            choices = self.ranges.choices(request.name, family, request.pin)
            try:
                return self._first(
                    self._named_pools[family], filter(request.is_free, choices), peer
                )
            except NoAddressError:
                if family in request.needed:
                    raise
        if (pool := self._ordinary_pools.get(family)) is None:
            return None
        # Clusters need not agree on an ordinary address, so skip any that is not yet released.
        choices = (ip for network in pool.networks for ip in ordinary_order(request.name, network))
        free = (ip for ip in choices if request.is_free(ip) and not request.is_allocated(ip))
        return self._first(pool, free, peer)

    def _first(self, pool: Pool, choices: Iterator[str], peer: str) -> str:
        book = self._book
        if book.room(pool) > 0:
            if not book.has_share(pool, peer):
                message = f"{peer} has its share of {pool}, and the rest is left to other clusters"
                raise NoAddressError("PeerShareUsed", message)
            if found := next((ip for ip in choices if ip not in book.owners), None):
                return found
        if pool.ordinary:
            message = f"imports leave a quarter of the Service range {pool} free"
            raise NoAddressError("ServiceRangeReserved", message)
        raise self.ranges.why_none(f"IPv{pool.networks[0].version}")

    def is_in_a_range(self, address: str) -> bool:
        """Whether the apiserver can allocate the address. It is true if the ranges are unknown."""
        return not self.ordinary or can_allocate([*self.ordinary, *self.ranges.networks], address)


def _pools(networks: Sequence[Network], *, ordinary: bool) -> dict[str, Pool]:
    """Groups the networks into a pool for each family, without those inside another network."""
    distinct = list(dict.fromkeys(networks))
    outermost = [
        network
        for network in distinct
        if not any(o.overlaps(network) and o.prefixlen < network.prefixlen for o in distinct)
    ]
    by_family = {f: [n for n in outermost if f"IPv{n.version}" == f] for f in FAMILIES}
    return {family: Pool(found, ordinary) for family, found in by_family.items() if found}
