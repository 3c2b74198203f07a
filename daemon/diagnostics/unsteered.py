"""Finds the global Services that Cilium balances itself, whatever their slices say."""

from daemon.diagnostics.cilium import find_by_name, read_cilium_config
from daemon.local.annotations import is_global, is_global_namespace
from kube.api.client import Client
from kube.cache.store import name_of
from kube.errors import ApiError
from kube.mcs import import_of
from kube.types import NAMESPACES, SERVICES, cluster_ips


async def balanced_by_cilium(client: Client) -> list[str]:
    """The global Services with a cluster IP, as NAMESPACE/NAME, if Cilium's ClusterMesh runs here.

    It is empty for a user who may not list Services. Raises ApiError.
    """
    if not await _has_clustermesh(client):
        return []
    services, _ = await client.list_all(SERVICES)
    try:
        namespaces, _ = await client.list_all(NAMESPACES)
    except ApiError as error:
        if error.code != 403:
            raise
        namespaces = []
    not_global = {each.metadata.name for each in namespaces if not is_global_namespace(each, True)}
    return sorted(
        "/".join(import_of(each) or name_of(each))
        for each in services
        if is_global(each) and cluster_ips(each) and each.metadata.namespace not in not_global
    )


async def _has_clustermesh(client: Client) -> bool:
    """Whether there is a clustermesh-apiserver, or a meshed Cilium with an etcd of its own."""
    found = await find_by_name(client, SERVICES, "clustermesh-apiserver")
    if found is None or found:
        return bool(found)
    try:
        config = await read_cilium_config(client, None)
    except ApiError as error:
        if error.code != 403:
            raise
        return False
    return bool(config and config.cluster_id and config.data.get("kvstore"))
