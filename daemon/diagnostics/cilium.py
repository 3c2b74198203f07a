"""Reads the local Cilium's configuration, and warns while its own sync is on."""

import asyncio

import structlog

from kube.api.client import Client
from kube.errors import ApiError
from kube.types import Object, Resource, T

SYNC_KEY = "clustermesh-enable-endpoint-sync"
USUAL_NAMESPACE = "kube-system"
TURN_OFF_CILIUM_SYNC = (
    "set the Helm value clustermesh.enableEndpointSliceSynchronization=false, "
    "and restart cilium-operator"
)

_NAME = "cilium-config"
_MCS_KEY = "clustermesh-enable-mcs-api"
_GO_TRUE = ("1", "t", "T", "true", "True", "TRUE")

log = structlog.get_logger()


class CiliumConfig(Object, frozen=True):
    """The ConfigMap cilium-config."""

    data: dict[str, str] = {}

    @property
    def where(self) -> str:
        return f"{self.metadata.namespace}/{_NAME}"

    @property
    def syncs(self) -> bool:
        return self._is_on(SYNC_KEY)

    @property
    def runs_mcs(self) -> bool:
        return self._is_on(_MCS_KEY)

    @property
    def cluster_id(self) -> int:
        text = self.data.get("cluster-id", "").strip()
        return int(text) if text.isdecimal() else 0

    def _is_on(self, key: str) -> bool:
        return self.data.get(key, "").strip() in _GO_TRUE


_CONFIG_MAPS = Resource("v1", "configmaps", CiliumConfig)


async def read_cilium_config(client: Client, namespace: str | None) -> CiliumConfig | None:
    """Reads cilium-config from `namespace`, else kube-system, else any. Raises ApiError."""
    config = await client.get(_CONFIG_MAPS, namespace or USUAL_NAMESPACE, _NAME)
    if config or namespace:
        return config
    others = await find_by_name(client, _CONFIG_MAPS, _NAME) or ()
    return max(others, key=lambda each: each.syncs, default=None)


async def has_no_cilium(client: Client) -> bool:
    """Whether a search of all namespaces is allowed, and finds no cilium-config."""
    return await find_by_name(client, _CONFIG_MAPS, _NAME) == []


async def cilium_runs_mcs(client: Client, namespace: str | None) -> bool:
    config = await read_cilium_config(client, namespace)
    return config is not None and config.runs_mcs


async def warn_of_cilium_sync(client: Client, namespace: str | None, period: float = 60) -> None:
    """Logs when Cilium's own EndpointSlice sync is turned on, and when it is turned off again.

    It polls instead of watching, so that it needs only `get` on one ConfigMap.
    """
    was_on = False
    while True:
        try:
            config = await read_cilium_config(client, namespace)
        except ApiError as error:
            log.debug("cannot tell whether Cilium's own sync is on", error=str(error))
        else:
            is_on = config is not None and config.syncs
            if config and is_on and not was_on:
                log.warning(
                    "Cilium's own sync is on; if both write, each undoes the other's slices",
                    configmap=config.where,
                    fix=TURN_OFF_CILIUM_SYNC,
                )
            elif was_on and not is_on:
                log.info("Cilium's own sync is no longer on in cilium-config")
            was_on = is_on
        await asyncio.sleep(period)


async def find_by_name(client: Client, resource: Resource[T], name: str) -> list[T] | None:
    """The objects of that name in all namespaces; None if we may not search them."""
    try:
        objects, _ = await client.list_all(resource, fields=f"metadata.name={name}")
    except ApiError as error:
        if error.code == 403:
            return None
        raise
    return objects
