"""Records which import each address belongs to, and how much room each range has. No I/O."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_address
from typing import NamedTuple

from daemon.features.mcs.addresses.ranges import Network, usable
from kube.cache.store import Name

# Stands for the local cluster, whose imports are not limited to a share of a range.
NO_PEER = ""
# The fraction of an ordinary range that imports leave free. One peer also leaves this fraction of
# the imports' room to the other clusters.
_LEFT_FREE = 1 / 4


@dataclass(frozen=True, eq=False)
class Pool:
    """The networks of one IP family whose used and free addresses are counted together.

    `ordinary` ones are where the cluster's own Services get their addresses.
    """

    networks: Sequence[Network]
    ordinary: bool

    @cached_property
    def size(self) -> int:
        return sum(each.stop - each.start for each in map(usable, self.networks))

    def __str__(self) -> str:
        return ", ".join(map(str, self.networks))


class Claim(NamedTuple):
    """An import's addresses, and the peer that they count against."""

    addresses: tuple[str, ...] = ()
    peer: str = NO_PEER
    until: float | None = None  # when the claim ends; None while the import uses the addresses


class AddressBook:
    """Records which import owns each address: the first to claim it, until the claim ends."""

    def __init__(self) -> None:
        self.claims: dict[Name, Claim] = {}
        self.owners: dict[str, Name] = {}
        self.services: dict[str, Name] = {}  # the Service that has each address
        self._pools: Sequence[Pool] = ()
        # The pool and the peer of each used address. The peer is None if no import owns it.
        self._counted: dict[str, tuple[Pool, str | None]] = {}
        self._counts: Counter[tuple[Pool, str | None]] = Counter()
        self._used: Counter[Pool] = Counter()

    def claim(self, name: Name, addresses: Iterable[str], peer: str) -> None:
        """Replaces the import's claimed addresses, skipping any that another import owns."""
        before = self.claims.pop(name, Claim()).addresses
        for address in before:
            del self.owners[address]
        if free := tuple(dict.fromkeys(a for a in addresses if a not in self.owners)):
            self.claims[name] = Claim(free, peer)
            self.owners.update(dict.fromkeys(free, name))
        self._recount((*before, *free))

    def release(self, name: Name) -> None:
        self.claim(name, (), NO_PEER)

    def retire(self, name: Name, now: float, period: float) -> None:
        """Marks the import's addresses as unused. Another call, `period` later, releases them."""
        if claim := self.claims.get(name):
            until = now + period if claim.until is None else claim.until
            self.claims[name] = claim._replace(until=until)
            if until <= now:
                self.release(name)

    def record_service(self, service: Name, before: Sequence[str], after: Sequence[str]) -> None:
        """Records a change in the cluster IPs of any Service."""
        for address in before:
            if self.services.get(address) == service:
                del self.services[address]
        self.services.update(dict.fromkeys(after, service))
        self._recount((*before, *after))

    def set_pools(self, pools: Sequence[Pool]) -> None:
        """Sets the pools in which addresses are counted. An address counts in its first pool."""
        self._pools = pools
        self._recount([*self._counted, *self.owners, *self.services])

    def room(self, pool: Pool) -> int:
        """How many more addresses of the pool imports may take."""
        left_free = math.ceil(pool.size * _LEFT_FREE) if pool.ordinary else 0
        return pool.size - left_free - self._used[pool]

    def has_share(self, pool: Pool, peer: str) -> bool:
        """Whether the peer may take one more address. No peer may fill the pool by itself."""
        for_imports = self.room(pool) + self._used[pool] - self._counts[pool, None]
        return peer == NO_PEER or self._counts[pool, peer] < for_imports * (1 - _LEFT_FREE)

    def _recount(self, addresses: Iterable[str]) -> None:
        for address in addresses:
            if before := self._counted.pop(address, None):
                self._add(before, -1)
            owner = self.owners.get(address)
            if (owner or address in self.services) and (pool := self._pool_of(address)):
                self._counted[address] = pool, self.claims[owner].peer if owner else None
                self._add(self._counted[address], 1)

    def _add(self, key: tuple[Pool, str | None], count: int) -> None:
        self._counts[key] += count
        self._used[key[0]] += count

    def _pool_of(self, address: str) -> Pool | None:
        parsed = ip_address(address)
        return next((p for p in self._pools if any(parsed in n for n in p.networks)), None)
