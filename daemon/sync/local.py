"""What the local cluster holds and asks for."""

from msgspec.structs import replace

from daemon import annotations
from daemon.services import LocalServices
from daemon.sync.decision import Reason, refusal
from daemon.sync.pairs import Pair, pair_of
from kube.client import Client
from kube.informer import Informer
from kube.store import Name
from kube.types import ENDPOINT_SLICES, Service


class Local(LocalServices):
    """The mesh's slices are grouped by pair."""

    def __init__(self, client: Client, default_global_namespace: bool) -> None:
        super().__init__(client, default_global_namespace)
        self.slices = Informer(
            client, ENDPOINT_SLICES, selector=annotations.MESH_SLICES, index=pair_of
        )
        self.informers = (self.services, self.namespaces, self.slices)

    def refusal(self, name: Name) -> Reason | None:
        """Why the Service of this name gets no remote slices; None if it does."""
        return refusal(self.services.get(*name), self.is_global_namespace(name[0]))

    def service_for(self, pair: Pair) -> Service:
        """The pair's Service, with the IP families that its slices are to have."""
        service = self.services.objects[pair.name]
        if families := annotations.supported_families(service):
            return replace(service, spec=replace(service.spec, ip_families=families))
        return service

    async def refresh(self, name: Name) -> None:
        """Reads again all that `refusal` goes by."""
        if name[1] and await self.services.refresh(*name):
            await self.namespaces.refresh("", name[0])
