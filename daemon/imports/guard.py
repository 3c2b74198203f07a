"""Follows the local service ranges and cluster IPs, for the address guard."""

from collections.abc import Iterable

import structlog

from daemon.imports.addresses import Clash, Ranges, address_guard
from daemon.imports.decision import Decision
from daemon.imports.pairs import Pair
from daemon.imports.settings import OnOverlap
from daemon.runtime.caches import Caches
from daemon.runtime.feature import WATCH, Feature, OptionalApi, Permission
from kube.errors import ApiError
from kube.listeners import Listeners
from kube.store import Origin
from kube.types import IP_ADDRESSES, SERVICE_CIDRS, IpAddress, ServiceCidr

FEATURE = Feature(
    name="guard",
    permissions=[
        Permission("networking.k8s.io", r, WATCH) for r in ("servicecidrs", "ipaddresses")
    ],
    when_off="the ServiceCIDR guard is off",
    api=OptionalApi(
        SERVICE_CIDRS, "servicecidrs are not served", "it needs Kubernetes 1.33 or newer"
    ),
)

log = structlog.get_logger()


class AddressGuard:
    """The guard's inputs. `listeners` hear which pairs to decide again; None means all."""

    def __init__(self, caches: Caches, on_overlap: OnOverlap) -> None:
        self.listeners: Listeners[Iterable[Pair] | None] = Listeners()
        self._on_overlap = on_overlap
        self._cidrs = caches.get(SERVICE_CIDRS, required=True, if_unavailable=self._say_off)
        self._cidrs.handlers.append(self._cidr_changed)
        addresses = caches.get(IP_ADDRESSES, required=True, if_unavailable=self._say_off)
        addresses.handlers.append(self._address_changed)
        self._ranges = Ranges()
        self._holders: dict[str, str] = {}
        # Only clashing addresses are indexed: no other can be given to a Service.
        self._clashes: dict[Pair, frozenset[str]] = {}
        self._pairs: dict[str, set[Pair]] = {}
        self._said_off = False

    def screen(self, decision: Decision) -> Decision:
        return address_guard(decision, self._ranges, self._holders, self._on_overlap)

    def remember(self, pair: Pair, decision: Decision) -> None:
        """Notes the pair's clashes, so that it is decided again when one of them changes."""
        found = [d for d in decision.drops + decision.warnings if isinstance(d.reason, Clash)]
        known = self.forget(pair)
        if found:
            self._clashes[pair] = frozenset(drop.address for drop in found)
        for drop in found:
            self._pairs.setdefault(drop.address, set()).add(pair)
        if news := [drop for drop in found if drop.address not in known]:
            log.warning(
                "backends clash with local Service addresses",
                cluster=pair.cluster,
                service=pair.name,
                backends=len(news),
                address=news[0].address,
                detail=news[0].detail,
                withheld=news[0] in decision.drops,
            )

    def forget(self, pair: Pair) -> frozenset[str]:
        """Drops the pair's clashes, and returns their addresses."""
        addresses = self._clashes.pop(pair, frozenset())
        for address in addresses:
            self._pairs[address].remove(pair)
            if not self._pairs[address]:
                del self._pairs[address]
        return addresses

    def _cidr_changed(self, old: ServiceCidr | None, new: ServiceCidr | None, _: Origin) -> None:
        if not (old and new and old.spec == new.spec):
            cidrs = sorted(self._cidrs.objects.items())
            self._ranges = Ranges([(key[1], text) for key, c in cidrs for text in c.spec.cidrs])
            self.listeners.notify(None)

    def _address_changed(self, old: IpAddress | None, new: IpAddress | None, _: Origin) -> None:
        changed = new or old
        assert changed is not None
        address, parent = changed.metadata.name, changed.spec.parent_ref
        held_before = self._holders.pop(address, None)
        if new and (parent.group, parent.resource) == ("", "services"):
            self._holders[address] = f"{parent.namespace}/{parent.name}"
        if held_before != self._holders.get(address):
            indexed = held_before or self._ranges.containing(address)
            self.listeners.notify(tuple(self._pairs.get(address, ())) if indexed else None)

    def _say_off(self, error: ApiError) -> None:
        if not self._said_off:
            self._said_off = True
            log.info(
                "the ServiceCIDR guard is off: it needs Kubernetes 1.33, and permission to list "
                "and watch servicecidrs and ipaddresses",
                error=str(error),
            )
