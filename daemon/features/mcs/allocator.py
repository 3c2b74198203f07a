"""Creates derived Services at the addresses that their imports should have.

It asks for an address as the cluster IP, so the apiserver's IPAddress is the lock and is released
with the Service.
"""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from clustermesh.validate import canonical_address
from daemon.features.mcs.objects import family_of, is_headless
from daemon.features.mcs.ranges import NoAddressError, Ranges, can_allocate, networks_of
from daemon.runtime.caches import Caches
from kube.errors import ApiError
from kube.mcs import ServiceImport, derived_name
from kube.store import Name, name_of
from kube.types import IP_ADDRESSES, SERVICE_CIDRS, SERVICES, ParentReference, Service

_BOTH = ("IPv4", "IPv6")
# How long an import waits for its address where we cannot see who holds it.
_PATIENCE = 10.0


class Allocator:
    """Knows the cluster's IP families, its ClusterSet ranges and which addresses are taken."""

    def __init__(self, caches: Caches, range_names: Sequence[str]) -> None:
        self.range_names = range_names
        self.cidrs, self.addresses = caches.get(SERVICE_CIDRS), caches.get(IP_ADDRESSES)
        self._services = caches.get(SERVICES)
        self._refused_since: dict[str, float] = {}  # by the import's UID

    @property
    def ranges(self) -> Ranges:
        return Ranges.of(self.range_names, self.cidrs.objects, self.cidrs.served)

    def families(self, service: Service | None) -> Sequence[str]:
        """The families that a derived Service has, or will have as far as we can tell."""
        if service and not is_headless(service):
            return service.spec.ip_families
        default = self.cidrs.get("", "kubernetes")
        return [family_of(text) for text in default.spec.cidrs] if default else _BOTH

    async def create(
        self, service: Service, imported: ServiceImport, needed: Sequence[str], pin: str
    ) -> Service:
        """Creates the Service, at the import's addresses if it has some. Raises NoAddressError."""
        if is_headless(service):
            return await self._services.create(service)
        name, kept = (
            name_of(imported),
            tuple(filter(None, map(canonical_address, imported.spec.ips))),
        )
        # A deleted Service's addresses are released a moment later, and one at a time.
        await self._refresh(kept)
        while True:
            ips = self._choose(name, needed, kept, pin)
            self._require_released(ips)
            spec = replace(service.spec, cluster_ip=ips[0] if ips else "", cluster_ips=ips)
            try:
                created = await self._services.create(replace(service, spec=spec))
            except ApiError as error:
                if not (ips and error.code == 422 and "failed to allocate" in str(error)):
                    raise
                await self._refresh(ips)
                if not self.addresses.served and self._has_waited(imported):
                    kept = ()
                # The apiserver releases a deleted Service's address a moment later, and takes a
                # moment to see a new range. Neither is a reason to settle for another address.
                if self._choose(name, needed, kept, pin) == ips:
                    raise
            else:
                self._refused_since.pop(imported.metadata.uid, None)
                return created

    async def _refresh(self, ips: Sequence[str]) -> None:
        if self.addresses.served:
            for ip in ips:
                await self.addresses.refresh("", ip, by_list=True)

    def _require_released(self, ips: Sequence[str]) -> None:
        """Raises NoAddressError while an address is still held for our former Service.

        When the apiserver refuses one of a Service's two addresses, it may hold on to the other
        for a minute. To ask and retry would leave one or the other held, perhaps for ever.
        """
        if held := [ip for ip in ips if self.holder(ip)]:
            message = f"the apiserver has yet to release {' and '.join(held)}"
            raise NoAddressError("AwaitingRelease", message)

    def _has_waited(self, imported: ServiceImport) -> bool:
        now = time.monotonic()
        return now > self._refused_since.setdefault(imported.metadata.uid, now) + _PATIENCE

    def holder(self, address: str) -> ParentReference | None:
        found = self.addresses.get("", address)
        return found.spec.parent_ref if found else None

    def _choose(
        self, name: Name, needed: Sequence[str], kept: Sequence[str], pin: str
    ) -> tuple[str, ...]:
        """The addresses to ask for. The apiserver picks that of any other family."""
        own = ParentReference("", "services", name[0], derived_name(*name))

        def is_free(address: str) -> bool:
            return self.holder(address) in (None, own)

        chosen = {family_of(ip): ip for ip in kept if is_free(ip) and self._in_a_range(ip)}
        ranges, families = self.ranges, self.families(None)
        for family in families:
            # Also a family that is not needed yet, since a Service's addresses cannot change.
            if family not in chosen and (ip := ranges.pick(name, family, pin, is_free)):
                chosen[family] = ip
        lacking = [family for family in needed if family not in chosen and ranges.names]
        for family in lacking:
            if ranges.has(family) or len(lacking) == len(needed):
                raise ranges.why_none(family)
        return tuple(chosen[family] for family in families if family in chosen)

    def _in_a_range(self, address: str) -> bool:
        live = (c for c in self.cidrs.objects.values() if not c.metadata.deletion_timestamp)
        networks = [network for cidr in live for network in networks_of(cidr)]
        return not self.cidrs.served or can_allocate(networks, address)
