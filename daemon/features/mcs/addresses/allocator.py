"""Gives each import its ClusterSet IPs, and reserves them while it has no derived Service.

We pick every address ourselves and ask for it as the cluster IP. Left to itself, the apiserver
would give a new import the address that another's deleted Service has just released.
"""

import re
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from ipaddress import ip_network

from msgspec.structs import replace

from clustermesh.formats.validate import canonical_address
from daemon.features.mcs.addresses.book import AddressBook, Claim
from daemon.features.mcs.addresses.holds import Holds, held_for, peer_of
from daemon.features.mcs.addresses.picker import FAMILIES, Picker, Request
from daemon.features.mcs.addresses.ranges import (
    Network,
    NoAddressError,
    Ranges,
    family_of,
    networks_of,
)
from daemon.features.mcs.marks import may_adopt_import
from daemon.runtime.caches import Caches
from kube.cache.store import Name, Origin, name_of
from kube.errors import ApiError
from kube.mcs import ServiceImport, derived_name, is_derived_name, service_names
from kube.types import (
    IP_ADDRESSES,
    SERVICE_CIDRS,
    SERVICES,
    ObjectMeta,
    ParentReference,
    Service,
    ServicePort,
    ServiceSpec,
    cluster_ips,
)

DEFAULT_RANGE = "kubernetes"
# How long an import waits for an address that should come free, before it takes another.
_RELEASE_TIMEOUT = 10.0
# These addresses are reserved for documentation, so they lie in no Service range.
_OUTSIDE_ANY_RANGE = ("192.0.2.1", "2001:db8::1")


class Allocator:
    """Creates derived Services at the right addresses, and holds addresses that have no Service."""

    def __init__(
        self, caches: Caches, book: AddressBook, range_names: Sequence[str], hold_period: float
    ) -> None:
        self.range_names = range_names
        self._cidrs = caches.get(SERVICE_CIDRS)
        # Before Kubernetes 1.33 there are no IPAddresses, and imports do without them.
        self._addresses = caches.get(IP_ADDRESSES, if_unavailable=lambda _: None)
        self._book = book
        self._holds = Holds(self._addresses)
        self._client, self._services = caches.client, caches.get(SERVICES)
        self._hold_period = hold_period
        self._picker: Picker | None = None
        self._probed_range: list[Network] | None = None  # see `find_ordinary_range`
        self._waiting_since: dict[Name, float] = {}
        self._accepting_namespaces: set[str] = set()  # where our last Service create succeeded
        self._services.handlers.append(self._service_changed)
        self._cidrs.handlers.append(lambda *_: self._ranges_changed())
        self._cidrs.state_listeners.append(self._ranges_changed)

    @property
    def ranges(self) -> Ranges:
        """The ClusterSet ranges as they are now."""
        return self._current_picker().ranges

    def _current_picker(self) -> Picker:
        if self._picker is None:
            ranges = Ranges.of(self.range_names, self._cidrs.objects, self._cidrs.served)
            self._picker = Picker(self._book, ranges, self._ordinary_networks())
        return self._picker

    def families(self, service: Service | None) -> Sequence[str]:
        """The IP families of a derived Service or, if it has no address yet, of the cluster."""
        if service and cluster_ips(service):
            return service.spec.ip_families
        default = self._cidrs.get("", DEFAULT_RANGE)
        networks = networks_of(default) if default else self._probed_range
        return [f"IPv{network.version}" for network in networks] if networks else FAMILIES

    def load(self, imports: Sequence[ServiceImport], peer: Callable[[ServiceImport], str]) -> None:
        """Fills the address book from the cluster's objects.

        If several imports name one address, it goes to the first of these:

        1. The import that has a hold on it.
        2. The import whose derived Service has it.
        3. An import that only names it.
        """
        self.reset()
        for name in filter(None, self._holds.by_import):
            held = self._holds.by_import[name]
            self._book.claim(name, (each.metadata.name for each in held), peer_of(held[0]))
        for imported in sorted(imports, key=lambda each: not self._agreed_addresses(each)):
            self.adopt(imported, peer(imported))

    def adopt(self, imported: ServiceImport, peer: str) -> None:
        """Claims the addresses that an import already names, as after a restore from a backup."""
        if may_adopt_import(imported):
            name = name_of(imported)
            claim = self._book.claims.get(name, Claim(peer=peer))
            found = (*_named(imported), *self._agreed_addresses(imported), *claim.addresses)
            self._book.claim(name, {family_of(ip): ip for ip in found}.values(), claim.peer)

    def reset(self) -> None:
        for name in list(self._book.claims):
            self._book.release(name)
        self._waiting_since.clear()
        self._accepting_namespaces.clear()
        self._probed_range = self._picker = None

    def addresses_of(self, name: Name) -> list[str]:
        """The addresses that the import has claimed, except any that another Service now has."""
        claimed = self._book.claims.get(name, Claim()).addresses
        held = [ip for own in _services_of(name) for ip in cluster_ips(self._services.get(*own))]
        return [ip for ip in claimed if ip in held or self._is_free(name, ip)]

    def is_misplaced(self, name: Name, service: Service) -> bool:
        """Whether the derived Service must be recreated at another address.

        That is so if it has another import's address, or if its import's own address is free again.
        """
        held = {family_of(ip): ip for ip in cluster_ips(service)}
        if any(self._book.owners.get(ip, name) != name for ip in held.values()):
            return True
        own = filter(self._current_picker().is_in_a_range, self.addresses_of(name))
        return any(held.get(family_of(ip), ip) != ip for ip in own)

    def confirm(self, name: Name, service: Service, peers: Sequence[str]) -> None:
        """Records that the import has this Service's addresses."""
        peer = self._book.claims.get(name, Claim(peer=peers[0])).peer
        self._book.claim(name, cluster_ips(service), peer if peer in peers else peers[0])
        self._waiting_since.pop(name, None)

    async def hold(self, name: Name, *, in_use: bool) -> None:
        """Reserves, with an IPAddress object, each address of the import that no Service has.

        `in_use` is false if the import is gone or headless. Its addresses are then released after
        the hold period.
        """
        if not in_use:
            self._waiting_since.pop(name, None)
            self._book.retire(name, time.monotonic(), self._hold_period)
        claim = self._book.claims.get(name, Claim())
        if in_use and claim.until:
            self._book.claim(name, claim.addresses, claim.peer)
        without_service = [ip for ip in self.addresses_of(name) if ip not in self._book.services]
        await self._holds.set(name, without_service, claim.peer)

    async def create(
        self, name: Name, service: Service, needed: Sequence[str], pin: str, peers: Sequence[str]
    ) -> Service:
        """Creates the import's derived Service. Raises NoAddressError.

        1. Read again who has the addresses that the import had before.
        2. Pick the addresses, and claim them in the book.
        3. Create the Service. If the apiserver cannot allocate an address, pick again.
        4. If that fails, restore the earlier claim.
        """
        before = self._book.claims.get(name, Claim())
        await self._refresh(before.addresses)
        self._wait_for_misplaced_services(name, before.addresses)
        refused: set[str] = set()

        def pick() -> Claim:
            self._book.claim(name, before.addresses, before.peer)
            is_free = partial(self._is_free, name, refused=refused)
            request = Request(name, self.families(None), needed, pin, is_free, self._parent)
            return self._current_picker().pick(request, peers)

        claim = pick()
        try:
            while True:
                self._book.claim(name, claim.addresses, claim.peer)  # before another worker picks
                try:
                    return await self._create_at(name, service, claim.addresses)
                except ApiError as error:
                    if not (error.code == 422 and "failed to allocate" in str(error)):
                        raise
                    await self._refresh(claim.addresses)
                    if not self._addresses.served and self._has_waited(name):
                        refused.update(claim.addresses)
                    # The apiserver takes a moment to release an address, and to see a new range.
                    # Neither is a reason to settle for another address.
                    if claim == (claim := pick()):
                        raise
        except BaseException:
            self._book.claim(name, before.addresses, before.peer)
            raise

    async def _create_at(self, name: Name, service: Service, ips: tuple[str, ...]) -> Service:
        # When the apiserver refuses one of two addresses, it may hold the other for a minute. If
        # we kept retrying, one of the two would always be held.
        if unreleased := [ip for ip in ips if self._parent(ip) in _as_parents(name)]:
            message = f"the apiserver has yet to release {' and '.join(unreleased)}"
            raise NoAddressError("AwaitingRelease", message)
        spec = replace(service.spec, cluster_ip=ips[0] if ips else "", cluster_ips=ips)
        try:
            # The apiserver stores the IPAddresses before a quota or a webhook refuses the Service.
            # So try a dry run first. It names no address, because a dry run would check that
            # against a random range.
            if name[0] not in self._accepting_namespaces or name in self._holds.by_import:
                await self._client.create(SERVICES, service, dry_run=True)
            await self._holds.set(name, ())
            created = await self._services.create(replace(service, spec=spec))
        except ApiError:
            self._accepting_namespaces.discard(name[0])
            raise
        self._accepting_namespaces.add(name[0])
        return created

    def _is_free(self, name: Name, address: str, refused: Collection[str] = ()) -> bool:
        """Whether the address is unused, or is used only by this import's own Service or hold."""
        if address in refused or self._book.services.get(address) not in (
            None,
            *_services_of(name),
        ):
            return False
        found = self._addresses.get("", address)
        return not found or found.spec.parent_ref in _as_parents(name) or held_for(found) == name

    def _parent(self, address: str) -> ParentReference | None:
        found = self._addresses.get("", address)
        return found.spec.parent_ref if found else None

    async def _refresh(self, ips: Sequence[str]) -> None:
        """Rereads the IPAddresses and Services that have these addresses.

        A stale cache could otherwise make an import lose its address.
        """
        for ip in ips:
            if self._addresses.served:
                await self._addresses.refresh("", ip, by_list=True)
            if holder := self._book.services.get(ip):
                await self._services.refresh(*holder)

    def _wait_for_misplaced_services(self, name: Name, claimed: Sequence[str]) -> None:
        """Raises NoAddressError, for a while, if another import's Service has a claimed address.

        That can happen after a restore. The other import's reconcile replaces its Service, which
        frees the address.
        """
        for ip in claimed:
            parent = self._parent(ip)
            holder = self._book.services.get(ip) or (parent and (parent.namespace, parent.name))
            is_ours = holder and holder not in _services_of(name) and is_derived_name(holder[1])
            if is_ours and not self._has_waited(name):
                raise NoAddressError("AwaitingRelease", f"another import's Service still has {ip}")

    def _has_waited(self, name: Name) -> bool:
        now = time.monotonic()
        return now > self._waiting_since.setdefault(name, now) + _RELEASE_TIMEOUT

    def _agreed_addresses(self, imported: ServiceImport) -> tuple[str, ...]:
        """The derived Service's addresses, if the import lists one of them in `spec.ips`.

        They also count if the import owns the Service and lists no address yet. Otherwise none do.
        """
        named = _named(imported)
        for service in filter(
            None, map(self._services.objects.get, _services_of(name_of(imported)))
        ):
            held, owners = cluster_ips(service), service.metadata.owner_references
            is_new = not named and any(owner.uid == imported.metadata.uid for owner in owners)
            if held and (is_new or set(held) & set(named)):
                return held
        return ()

    def _ordinary_networks(self) -> list[Network]:
        """The default ServiceCIDR, then the others that are not set aside for imports."""
        cidrs = sorted(self._cidrs.objects.values(), key=lambda c: c.metadata.name != DEFAULT_RANGE)
        return [
            network
            for cidr in cidrs
            if cidr.metadata.name == DEFAULT_RANGE or cidr.metadata.name not in self.range_names
            if not cidr.metadata.deletion_timestamp
            for network in networks_of(cidr)
        ] or (self._probed_range or [])

    async def find_ordinary_range(self, name: Name) -> None:
        """Finds the cluster's Service range where ServiceCIDRs are not served (before 1.33).

        A dry run asks for an address outside any range, and the apiserver's error names the range.
        """
        if self._cidrs.served or self._probed_range is not None:
            return
        found = []
        for ip in _OUTSIDE_ANY_RANGE:
            spec = ServiceSpec(cluster_ip=ip, ports=(ServicePort(1),))
            try:
                probe = Service(ObjectMeta(derived_name(*name), name[0]), spec)
                await self._client.create(SERVICES, probe, dry_run=True)
            except ApiError as error:
                if error.code != 422:
                    raise
                found += re.findall(r"range of valid IPs is ([0-9a-f.:]+/\d+)", str(error))
        self._probed_range, self._picker = list(map(ip_network, found)), None

    def _ranges_changed(self) -> None:
        self._picker = None

    def _service_changed(self, old: Service | None, new: Service | None, _: Origin) -> None:
        if (service := new or old) and cluster_ips(old) != cluster_ips(new):
            self._book.record_service(name_of(service), cluster_ips(old), cluster_ips(new))


def _named(imported: ServiceImport) -> list[str]:
    return list(filter(None, map(canonical_address, imported.spec.ips)))


def _services_of(name: Name) -> list[Name]:
    return [(name[0], each) for each in service_names(*name)]


def _as_parents(name: Name) -> list[ParentReference]:
    return [ParentReference("", "services", *each) for each in _services_of(name)]
