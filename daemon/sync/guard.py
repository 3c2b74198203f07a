"""Keeps out remote backends whose traffic the local cluster would give to one of its Services."""

import asyncio
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from itertools import takewhile

import structlog
from msgspec.structs import replace

from clustermesh.records import Drop
from daemon.sync.decision import Action, Decision
from daemon.sync.pairs import Pair
from daemon.sync.policy import OnOverlap
from kube.client import Client
from kube.errors import ApiError
from kube.informer import Informer
from kube.store import Origin
from kube.types import IP_ADDRESSES, SERVICE_CIDRS, IpAddress, ServiceCidr

log = structlog.get_logger()


class Clash(StrEnum):
    """Further values of `Drop.reason`."""

    HELD = "HeldByLocalService"
    IN_RANGE = "InServiceCIDR"


def text_prefixes(network: IPv4Network | IPv6Network) -> set[str]:
    """Every address in the network starts with one of these. Parsing each is ten times slower."""
    if isinstance(network, IPv6Network):
        groups = [int(group, 16) for group in network[0].exploded.split(":")]
        # The spelling of a zero group depends on the groups after it.
        return {
            "".join(f"{n:x}:" for n in takewhile(bool, groups[: min(network.prefixlen // 16, 7)]))
        }
    octets = min(3, -(-network.prefixlen // 8))
    blocks = network.subnets(new_prefix=max(network.prefixlen, 8 * octets))
    return {"".join(f"{octet}." for octet in block[0].packed[:octets]) for block in blocks}


def starting_with(prefixes: Iterable[str], addresses: list[str]) -> Iterator[str]:
    """`addresses` are sorted."""
    for prefix in prefixes:
        start = bisect_left(addresses, prefix)
        if start < len(addresses) and addresses[start].startswith(prefix):
            yield from addresses[start : bisect_left(addresses, f"{prefix}~", start)]


class CidrGuard:
    """`recheck` is told which pairs to decide again; None means all of them."""

    def __init__(self, client: Client, on_overlap: OnOverlap) -> None:
        self.recheck: Callable[[Iterable[Pair] | None], None] = lambda _: None
        self._on_overlap = on_overlap
        self._cidrs = Informer(client, SERVICE_CIDRS)
        self._addresses = Informer(client, IP_ADDRESSES)
        self._cidrs.handlers.append(self._cidr_changed)
        self._addresses.handlers.append(self._address_changed)
        self.synced = [self._cidrs.synced, self._addresses.synced]
        self._ranges: list[tuple[str, IPv4Network | IPv6Network]] = []
        self._prefixes: tuple[str, ...] = ()
        self._holders: dict[str, str] = {}
        # Only clashing addresses are indexed: no other can be given to a Service.
        self._clashes: dict[Pair, frozenset[str]] = {}
        self._pairs: dict[str, set[Pair]] = {}
        self._said_off = False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._cidrs.run_if_served(self._say_off))
            group.create_task(self._addresses.run_if_served(self._say_off))

    def screen(self, decision: Decision) -> Decision:
        if not (decision.backends and (self._ranges or self._holders)):
            return decision
        withheld: list[Drop] = []
        warnings: list[Drop] = []
        holders = self._holders
        addresses = sorted([backend.address for backend in decision.backends])
        suspects = (holders.keys() & addresses).union(starting_with(self._prefixes, addresses))
        for address in sorted(suspects):
            if address in holders:
                detail = f"local Service {holders[address]} has this address"
                withheld.append(Drop(address, Clash.HELD, detail))
            elif label := self._range_of(address):
                found = withheld if self._on_overlap is OnOverlap.WITHHOLD else warnings
                found.append(Drop(address, Clash.IN_RANGE, f"it lies in ServiceCIDR {label}"))
        if withheld:
            out = {drop.address for drop in withheld}
            decision = replace(
                decision,
                action=Action.PUBLISH,  # this is local knowledge, so it also ends a hold
                backends=[backend for backend in decision.backends if backend.address not in out],
                drops=(*decision.drops, *withheld),
            )
        return replace(decision, warnings=tuple(warnings))

    def remember(self, pair: Pair, decision: Decision) -> None:
        """Notes the pair's clashes, so that it is decided again when one of them changes."""
        found = [d for d in decision.drops + decision.warnings if isinstance(d.reason, Clash)]
        old = self._clashes.pop(pair, frozenset())
        new = frozenset(drop.address for drop in found)
        for address in old - new:
            self._pairs[address].remove(pair)
            if not self._pairs[address]:
                del self._pairs[address]
        for address in new - old:
            self._pairs.setdefault(address, set()).add(pair)
        if new:
            self._clashes[pair] = new
        if news := [drop for drop in found if drop.address not in old]:
            log.warning(
                "backends clash with local Service addresses",
                cluster=pair.cluster,
                service=pair.name,
                backends=len(news),
                address=news[0].address,
                detail=news[0].detail,
                withheld=news[0] in decision.drops,
            )

    def _range_of(self, address: str) -> str:
        parsed = ip_address(address)
        return next((f"{name} ({net})" for name, net in self._ranges if parsed in net), "")

    def _cidr_changed(self, old: ServiceCidr | None, new: ServiceCidr | None, _: Origin) -> None:
        if old and new and old.spec == new.spec:
            return
        self._ranges = [
            (name, ip_network(text, strict=False))
            for (_, name), cidr in sorted(self._cidrs.objects.items())
            for text in cidr.spec.cidrs
        ]
        self._prefixes = tuple(each for _name, net in self._ranges for each in text_prefixes(net))
        self.recheck(None)

    def _address_changed(self, old: IpAddress | None, new: IpAddress | None, _: Origin) -> None:
        changed = new or old
        assert changed is not None
        address, parent = changed.metadata.name, changed.spec.parent_ref
        held_before = self._holders.pop(address, None)
        if new and (parent.group, parent.resource) == ("", "services"):
            self._holders[address] = f"{parent.namespace}/{parent.name}"
        if held_before != self._holders.get(address):
            indexed = held_before or self._range_of(address)
            self.recheck(tuple(self._pairs.get(address, ())) if indexed else None)

    def _say_off(self, error: ApiError) -> None:
        if not self._said_off:
            self._said_off = True
            log.info(
                "the ServiceCIDR guard is off: it needs Kubernetes 1.33, and permission to list "
                "and watch servicecidrs and ipaddresses",
                error=str(error),
            )
