"""Reads a cluster's identity and its Peers, and builds and writes a Peer."""

from typing import Any

import msgspec
from msgspec.structs import replace

from daemon.admin.mesh.clusters import Cluster
from daemon.local.mesh.peer import IDENTITIES, IDENTITY, PEERS, Identity, Peer, PeerSpec
from kube.api.client import Client, path_of
from kube.errors import ApiError
from kube.mcs import DatedMeta
from kube.types import Model, Object, Resource

USUAL_NAMESPACE = "kube-system"

# A Peer's status is written meanwhile, which makes a write on an older copy fail.
_ATTEMPTS = 5


class _Subject(Model, frozen=True):
    namespace: str = ""


class Binding(Object, frozen=True):
    """A ClusterRoleBinding."""

    subjects: tuple[_Subject, ...] = ()

    @property
    def namespace(self) -> str:
        return self.subjects[0].namespace if self.subjects else ""


_BINDINGS = Resource("rbac.authorization.k8s.io/v1", "clusterrolebindings", Binding)


async def chart_binding(client: Client) -> Binding | None:
    """A ClusterRoleBinding of the chart's, which tells where the chart is installed, if it is.

    A search for the identity ConfigMap would not do: anyone with a namespace could make one, and
    have the other clusters trust their CA.
    """
    for name in ("clustermesh-sync-exporter", "clustermesh-sync"):
        if binding := await client.get(_BINDINGS, "", name):
            return binding
    return None


async def read_identity(client: Client, namespace: str | None) -> Identity | None:
    """The identity ConfigMap in `namespace`, or else in the namespace that the chart is in."""
    if not namespace:
        binding = await chart_binding(client)
        namespace = (binding and binding.namespace) or USUAL_NAMESPACE
    return await client.get(IDENTITIES, namespace, IDENTITY)


async def read_peers(cluster: Cluster) -> dict[str, Peer]:
    """The cluster's Peers by name. There are none while the CRD is missing."""
    try:
        peers, _ = await cluster.client.list_all(PEERS)
    except ApiError as error:
        if error.code != 404:
            raise
        return {}
    return {peer.metadata.name: peer for peer in peers}


def spec_of(identity: Identity | None, pod_cidrs: tuple[str, ...] = ()) -> PeerSpec:
    """The spec of the Peer that describes a cluster. What it has not published yet is empty."""
    if identity is None:
        return PeerSpec(pod_cidrs=pod_cidrs)
    data = identity.data
    endpoints = tuple(data.endpoints.replace(",", " ").split())
    return PeerSpec(data.number, endpoints, data.ca, pod_cidrs)


def manifest(name: str, spec: PeerSpec) -> dict[str, Any]:
    """A Peer as a manifest, for kubectl or Git."""
    head = {"apiVersion": PEERS.group_version, "kind": PEERS.kind, "metadata": {"name": name}}
    return head | {"spec": msgspec.json.decode(msgspec.json.encode(spec))}


async def apply_peer(cluster: Cluster, name: str, spec: PeerSpec) -> bool:
    """Creates the Peer, or gives it this spec. Returns whether that changed anything."""
    client, attempts = cluster.client, _ATTEMPTS
    while True:
        try:
            if (old := await client.get(PEERS, "", name)) is None:
                await client.create(PEERS, Peer(DatedMeta(name), spec))
            elif old.spec != spec:
                await client.patch(PEERS, old, replace(old, spec=spec))
            return old is None or old.spec != spec
        except ApiError as error:
            if error.code != 409 or not (attempts := attempts - 1):
                raise


async def delete_peer(cluster: Cluster, name: str) -> None:
    """Deletes the Peer, whatever has been written to its status. It may be gone already."""
    try:
        await cluster.client.request("DELETE", path_of(PEERS, "", name))
    except ApiError as error:
        if error.code != 404:
            raise
