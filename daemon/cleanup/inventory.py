"""Lists what the daemon wrote to the apiserver."""

from daemon.annotations import MESH_SLICES, SOURCE_CLUSTER_LABEL
from daemon.cleanup.leftover import Leftover, of_object
from daemon.doctor.access import denied, serves
from daemon.doctor.permissions import Rule
from daemon.mirror.plan import MIRRORED_SLICES
from daemon.status.model import KIND, STATUSES
from kube.client import Client
from kube.errors import ApiError
from kube.types import ENDPOINT_SLICES, LEASES, Lease, Resource, T

_DELETE_LEASES = Rule("coordination.k8s.io", "leases", ("delete",))


async def written_objects(client: Client, cluster: str | None) -> list[Leftover]:
    """One source cluster's slices, or else all slices and status objects."""
    if cluster:
        return await _slices(client, f"{MESH_SLICES},{SOURCE_CLUSTER_LABEL}={cluster}")
    return [
        *await mesh_slices(client),
        *await _slices(client, MIRRORED_SLICES, "mirrored, "),
        *await _statuses(client),
    ]


async def mesh_slices(client: Client) -> list[Leftover]:
    return await _slices(client, MESH_SLICES)


async def idle_lease(client: Client, lease: Lease) -> list[Leftover]:
    """The daemon's own role may not delete it, and it does no harm where it is."""
    meta = lease.metadata
    if await denied(client, [_DELETE_LEASES], namespace=meta.namespace, name=meta.name):
        return []
    return [of_object(client, LEASES, lease, "Lease", detail="not held")]


async def _slices(client: Client, selector: str, note: str = "") -> list[Leftover]:
    return [
        of_object(
            client,
            ENDPOINT_SLICES,
            slice_,
            "EndpointSlice",
            slice_.metadata.labels.get(SOURCE_CLUSTER_LABEL, ""),
            f"{note}endpoints: {len(slice_.endpoints)}",
        )
        for slice_ in await _living(client, ENDPOINT_SLICES, selector)
    ]


async def _statuses(client: Client) -> list[Leftover]:
    try:
        return [of_object(client, STATUSES, each, KIND) for each in await _living(client, STATUSES)]
    except ApiError as error:
        # A role that was made without status objects is denied before the kind is looked up.
        if error.code == 404 or (error.code == 403 and not await serves(client, STATUSES)):
            return []
        raise


async def _living(client: Client, resource: Resource[T], selector: str = "") -> list[T]:
    objects, _ = await client.list_all(resource, selector=selector)
    return [each for each in objects if not each.metadata.deletion_timestamp]
