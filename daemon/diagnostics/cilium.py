"""Reads the local Cilium's configuration."""

from kube.client import Client
from kube.errors import ApiError
from kube.types import Object, Resource, T

SYNC_KEY = "clustermesh-enable-endpoint-sync"
USUAL_NAMESPACE = "kube-system"
TURN_OFF_CILIUM_SYNC = (
    "set the Helm value clustermesh.enableEndpointSliceSynchronization=false, "
    "and restart cilium-operator"
)

_NAME = "cilium-config"
_GO_TRUE = ("1", "t", "T", "true", "True", "TRUE")


class CiliumConfig(Object, frozen=True):
    data: dict[str, str] = {}

    @property
    def where(self) -> str:
        return f"{self.metadata.namespace}/{_NAME}"

    @property
    def syncs(self) -> bool:
        return self.data.get(SYNC_KEY, "").strip() in _GO_TRUE


_CONFIG_MAPS = Resource("v1", "configmaps", CiliumConfig)


async def read_cilium_config(client: Client, namespace: str | None) -> CiliumConfig | None:
    """Reads cilium-config from `namespace`, else kube-system, else any. Raises ApiError."""
    config = await client.get(_CONFIG_MAPS, namespace or USUAL_NAMESPACE, _NAME)
    if config or namespace:
        return config
    others = await find_by_name(client, _CONFIG_MAPS, _NAME) or ()
    return max(others, key=lambda each: each.syncs, default=None)


async def find_by_name(client: Client, resource: Resource[T], name: str) -> list[T] | None:
    """The objects of that name in all namespaces; None if we may not search them."""
    try:
        objects, _ = await client.list_all(resource, fields=f"metadata.name={name}")
    except ApiError as error:
        if error.code == 403:
            return None
        raise
    return objects
