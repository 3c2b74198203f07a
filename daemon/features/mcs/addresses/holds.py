"""Holds: IPAddress objects that reserve an import's addresses while no Service has them.

The apiserver gives no Service an address for which an IPAddress exists, and the object outlasts
both our restart and the import's namespace. Before Kubernetes 1.33 there is no such kind, and only
the address book keeps the address.
"""

from collections.abc import Collection
from contextlib import suppress

import structlog

from daemon.features.mcs.marks import MARK
from kube.cache.informer import Informer
from kube.cache.store import Name
from kube.errors import ApiError
from kube.mcs import GROUP
from kube.types import IpAddress, IpAddressSpec, ObjectMeta, ParentReference

# The apiserver cleans up only the IPAddresses that name its own allocator here.
_MANAGER_LABEL, _MANAGER = "ipaddress.kubernetes.io/managed-by", "clustermesh-sync.dev"
HOLDS = f"{_MANAGER_LABEL}={_MANAGER}"  # the selector
_PEER_ANNOTATION = "clustermesh-sync.dev/counts-against"

log = structlog.get_logger()


def held_for(address: IpAddress) -> Name | None:
    """The import for which we hold this address; None for any other IPAddress."""
    parent, ours = address.spec.parent_ref, address.metadata.labels.get(_MANAGER_LABEL) == _MANAGER
    return (parent.namespace, parent.name) if ours else None


def peer_of(hold: IpAddress) -> str:
    """The peer whose budget the held address counts against."""
    return hold.metadata.annotations.get(_PEER_ANNOTATION, "")


class Holds:
    """Reserves each import's ClusterSet IPs, by creating and deleting IPAddress objects."""

    def __init__(self, cache: Informer[IpAddress]) -> None:
        self._cache = cache
        self.by_import = cache.index(held_for)

    async def set(self, name: Name, addresses: Collection[str], peer: str = "") -> None:
        """Creates and deletes holds, so that the import has one for just these addresses."""
        held = {each.metadata.name: each for each in self.by_import[name]}
        for address in held.keys() - addresses:
            await self._delete(held[address])
        for address in addresses:
            if self._cache.served and address not in held:
                await self._create(name, address, peer)

    async def _create(self, name: Name, address: str, peer: str) -> None:
        notes = MARK | {_PEER_ANNOTATION: peer}
        meta = ObjectMeta(address, labels={_MANAGER_LABEL: _MANAGER}, annotations=notes)
        parent = ParentReference(GROUP, "serviceimports", *name)
        try:
            await self._cache.create(IpAddress(meta, IpAddressSpec(parent)))
        except ApiError as error:
            if error.refused:
                message = "cannot hold an import's address, so another Service may get it"
                log.warning(message, service=name, address=address, error=str(error))
            elif error.code != 409:  # still allocated; its release queues the import again
                raise

    async def _delete(self, hold: IpAddress) -> None:
        try:
            await self._cache.delete(hold)
        except ApiError as error:
            if error.outdated:
                with suppress(ApiError):
                    await self._cache.refresh("", hold.metadata.name, by_list=True)
            raise
