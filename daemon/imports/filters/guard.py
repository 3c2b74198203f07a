"""Watches the local ServiceCIDRs and cluster IPs, which are the inputs of the address guard."""

from collections.abc import Iterable

import structlog

from daemon.imports.decision import Decision
from daemon.imports.filters.addresses import Clash, Ranges, address_guard, block_of, starting_with
from daemon.imports.filters.pod_ranges import PodRanges
from daemon.imports.pairs import Pair
from daemon.imports.settings import OnOverlap
from daemon.runtime.caches import Caches
from daemon.runtime.feature import WATCH, Feature, OptionalApi, Permission
from kube.cache.store import Origin, name_of
from kube.errors import ApiError
from kube.listeners import Listeners
from kube.types import SERVICE_CIDRS, SERVICES, Service, ServiceCidr, cluster_ips

FEATURE = Feature(
    name="guard",
    permissions=[Permission("networking.k8s.io", "servicecidrs", WATCH)],
    when_off="the ServiceCIDR guard is off",
    api=OptionalApi(
        SERVICE_CIDRS, "servicecidrs are not served", "it needs Kubernetes 1.33 or newer"
    ),
)

log = structlog.get_logger()


class AddressGuard:
    """Applies the address guard, and remembers which pairs depend on which addresses.

    When a ServiceCIDR, a cluster IP or a Pod range changes, `listeners` are called with the pairs
    to decide again. None means all pairs.
    """

    def __init__(self, caches: Caches, on_overlap: OnOverlap) -> None:
        self.listeners: Listeners[Iterable[Pair] | None] = Listeners()
        self.pod_ranges = PodRanges({})
        self._on_overlap = on_overlap
        self._cidrs = caches.get(SERVICE_CIDRS, required=True, if_unavailable=_log_unavailable)
        self._cidrs.handlers.append(self._cidr_changed)
        caches.get(SERVICES, required=True).handlers.append(self._service_changed)
        self._ranges = Ranges()
        self._holders: dict[str, str] = {}
        # The prefixes, such as `10.96.`, of the cluster IPs that are in no known ServiceCIDR.
        self._blocks: set[str] = set()
        # Only addresses in a range or a block are indexed: a Service can get no other.
        self._watched: dict[Pair, frozenset[str]] = {}
        self._clashes: dict[Pair, frozenset[str]] = {}
        self._pairs: dict[str, set[Pair]] = {}

    def screen(self, decision: Decision) -> Decision:
        """Returns the decision with clashing backends dropped or warned of. It stores nothing."""
        return address_guard(decision, self._ranges, self._holders, self._on_overlap)

    def set_pod_ranges(self, pod_ranges: PodRanges) -> None:
        if pod_ranges.ranges != self.pod_ranges.ranges:
            self.pod_ranges = pod_ranges
            self.listeners.notify(None)

    def remember(self, pair: Pair, decision: Decision) -> None:
        """Indexes the pair's addresses that could clash with a cluster IP; logs each new clash."""
        found = [d for d in decision.drops + decision.warnings if isinstance(d.reason, Clash)]
        known = self.forget(pair)
        if found:
            self._clashes[pair] = frozenset(drop.address for drop in found)
        addresses = sorted(each.address for each in decision.backends) if self._blocks else []
        if watched := {*self._clashes.get(pair, ()), *starting_with(self._blocks, addresses)}:
            self._watched[pair] = frozenset(watched)
        for address in watched:
            self._pairs.setdefault(address, set()).add(pair)
        if new_clashes := [drop for drop in found if drop.address not in known]:
            log.warning(
                "backends clash with local Service addresses",
                cluster=pair.cluster,
                service=pair.name,
                backends=len(new_clashes),
                address=new_clashes[0].address,
                detail=new_clashes[0].detail,
                withheld=new_clashes[0] in decision.drops,
            )

    def forget(self, pair: Pair) -> frozenset[str]:
        """Removes the pair from the index, and returns the addresses that clashed."""
        for address in self._watched.pop(pair, ()):
            self._pairs[address].remove(pair)
            if not self._pairs[address]:
                del self._pairs[address]
        return self._clashes.pop(pair, frozenset())

    def _cidr_changed(self, old: ServiceCidr | None, new: ServiceCidr | None, _: Origin) -> None:
        if not (old and new and old.spec == new.spec):
            cidrs = sorted(self._cidrs.objects.items())
            self._ranges = Ranges([(key[1], text) for key, c in cidrs for text in c.spec.cidrs])
            outside = (address for address in self._holders if not self._ranges.containing(address))
            self._blocks = set(map(block_of, outside))
            self.listeners.notify(None)

    def _service_changed(self, old: Service | None, new: Service | None, _: Origin) -> None:
        service, before, after = new or old, set(cluster_ips(old)), set(cluster_ips(new))
        assert service is not None
        holder = "/".join(name_of(service))
        for address in before - after:
            if self._holders.get(address) == holder:
                del self._holders[address]
        self._holders.update(dict.fromkeys(after, holder))
        for address in before ^ after:
            if block_of(address) in self._blocks or self._ranges.containing(address):
                self.listeners.notify(tuple(self._pairs.get(address, ())))
            else:
                self._blocks.add(block_of(address))
                self.listeners.notify(None)


def _log_unavailable(error: ApiError) -> None:
    log.info(
        "the ServiceCIDR guard is off, so only the cluster IPs in use are kept out of the slices: "
        "it needs Kubernetes 1.33, and permission to list and watch servicecidrs",
        error=str(error),
    )
