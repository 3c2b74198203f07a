"""Tells, from a cluster's objects, whether it has a peer of some name.

Only the daemon's Pod has the config directory. Elsewhere, the evidence is the Peer objects and what
the daemon has written.
"""

import asyncio

from clustermesh.read.store.view import UNCONFIGURED
from daemon.features.status.model import STATUSES
from daemon.imports.filters.policy import PeerPolicy
from daemon.local.annotations import LOCAL, OUR_SLICES
from daemon.local.mesh.peer import OWN_ENTRY, PEERS, Peer
from kube.api.client import Client
from kube.errors import ApiError
from kube.mcs import SOURCE_CLUSTER_LABEL
from kube.types import ENDPOINT_SLICES, Condition

_LIST_TIMEOUT = 5.0


async def may_be_peer(client: Client, cluster: str, policy: PeerPolicy | None) -> bool:
    """Whether a Peer, the policy's status, a slice or a status object shows a peer of that name.

    A real peer that has no policy and gives this cluster no Service leaves none of these.
    """
    if await has_peer_object(client, cluster):
        return True
    if policy and (exists := condition(policy, "PeerExists")):
        return exists.status == "True"
    return await may_import_from(client, cluster) or await has_status_from(client, cluster)


async def has_peer_object(client: Client, cluster: str) -> bool:
    """Whether we can list a Peer of that name, which is not the cluster's own entry."""
    peer = await find_peer(client, cluster)
    return peer is not None and peer.status.state != OWN_ENTRY


async def is_own_entry(client: Client, cluster: str) -> bool:
    """Whether we can list a Peer of that name, which describes the client's own cluster."""
    peer = await find_peer(client, cluster)
    return peer is not None and peer.status.state == OWN_ENTRY


async def has_drained_itself(client: Client, cluster: str) -> bool:
    """Whether we can list a Peer of that name, whose status shows a drain that it has declared."""
    peer = await find_peer(client, cluster)
    return bool(peer and peer.status.drain and peer.status.drain.drained)


async def find_peer(client: Client, cluster: str) -> Peer | None:
    """The Peer of that name, unless there is none or we may not list it."""
    try:
        peers, _ = await client.list_all(PEERS, fields=f"metadata.name={cluster}")
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return None
    return next(iter(peers), None)


async def may_import_from(client: Client, cluster: str) -> bool:
    """Whether the client's cluster has a slice from that peer.

    It is True if we may not list slices, and False if the apiserver does not answer.
    """
    selector = f"{OUR_SLICES},{SOURCE_CLUSTER_LABEL}={cluster}"
    try:
        async with asyncio.timeout(_LIST_TIMEOUT):
            slices, _ = await client.list_all(ENDPOINT_SLICES, selector=selector)
            return any(LOCAL not in each.metadata.annotations for each in slices)
    except TimeoutError:
        return False
    except ApiError as error:
        return error.code in (401, 403)


async def has_status_from(client: Client, cluster: str) -> bool:
    """Whether any ServiceSyncStatus that we may list reports the cluster as a configured peer."""
    try:
        statuses, _ = await client.list_all(STATUSES)
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return False
    sources = (source for each in statuses for source in each.status.clusters)
    return any(source.name == cluster and source.state != UNCONFIGURED for source in sources)


def condition(policy: PeerPolicy, type_: str) -> Condition | None:
    """The condition of that type in the policy's status, if the daemon has written it."""
    return next((each for each in policy.status.conditions if each.type == type_), None)
