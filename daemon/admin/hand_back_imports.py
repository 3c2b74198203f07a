"""Gives each import's `derived-` Service the form that Cilium's operator makes.

The operator makes such a Service global, and Cilium then exports every slice of it that does not
have the mesh manager. So, in this order:

1. The peers' slices get the mesh manager, and this cluster's become Cilium's local copies.
2. Their twins, which nothing would update, are deleted.
3. The Service becomes global. Cilium's agent ignores the peers' slices now, and needs that instead.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from daemon.admin.cleanup import attempt
from daemon.features.mcs.carriers.carrier import MANAGER, ORIGINAL_LABEL, as_label
from daemon.imports.pairs import pair_of
from daemon.local import annotations
from daemon.local.annotations import IMPORT, IMPORT_MANAGER, LOCAL, MESH_MANAGER, TWIN_LABEL
from daemon.local.names import listed_name
from daemon.local.steered import source_endpoints
from daemon.runtime.leftovers import existing
from kube.api.client import MERGE_PATCH, Client, path_of
from kube.cache.store import name_of, service_of
from kube.mcs import IMPORT_NAME_LABEL, derived_name, import_of
from kube.reconciler.hostnames import with_original_hostnames
from kube.types import (
    ENDPOINT_SLICES,
    MANAGED_BY_LABEL,
    SERVICE_NAME_LABEL,
    SERVICES,
    EndpointSlice,
    Service,
)

_IMPORT_SLICES = f"{MANAGED_BY_LABEL}={IMPORT_MANAGER}"


def is_on_derived_service(slice_: EndpointSlice) -> bool:
    """Whether this is a slice of the import manager, on a Service that the operator would adopt."""
    meta = slice_.metadata
    if meta.labels.get(MANAGED_BY_LABEL) != IMPORT_MANAGER:
        return False
    return pair_of(slice_).service == derived_name(meta.namespace, meta.annotations.get(IMPORT, ""))


def with_ciliums_manager(slice_: EndpointSlice, others: Iterable[EndpointSlice]) -> EndpointSlice:
    """The slice after step 1. A local one names its original, which is looked for in `others`."""
    meta = slice_.metadata
    imported = meta.namespace, meta.annotations[IMPORT]
    labels = meta.labels | {
        MANAGED_BY_LABEL: MESH_MANAGER,
        SERVICE_NAME_LABEL: derived_name(*imported),
        IMPORT_NAME_LABEL: imported[1],
    }
    if LOCAL not in meta.annotations:
        return replace(slice_, metadata=replace(meta, labels=labels))
    labels[MANAGED_BY_LABEL] = MANAGER
    for each in others:
        if service_of(each) == imported and each.address_type == slice_.address_type:
            labels[ORIGINAL_LABEL] = as_label(each.metadata.name)
    meta = replace(with_original_hostnames(meta, (), {}), labels=labels)
    return replace(slice_, metadata=meta, endpoints=tuple(source_endpoints(slice_)))


async def services(client: Client) -> list[Service]:
    """The imports' `derived-` Services that are not global yet."""
    return [
        each
        for each in await existing(client, SERVICES, IMPORT_NAME_LABEL)
        if (imported := import_of(each))
        and each.metadata.name == derived_name(*imported)
        and IMPORT in each.metadata.annotations
    ]


async def finish(client: Client, found: Sequence[Service]) -> dict[str, str]:
    """Takes steps 2 and 3 for each Service that is through step 1.

    Returns each Service that was tried, as NAMESPACE/NAME, with its error message or "".
    """
    slices = await existing(client, ENDPOINT_SLICES, _IMPORT_SLICES)
    unfinished = {pair_of(s).name for s in slices if TWIN_LABEL not in s.metadata.labels}

    async def hand_over(service: Service) -> None:
        for twin in (each for each in slices if pair_of(each).name == name_of(service)):
            await client.delete(ENDPOINT_SLICES, twin)
        notes = {annotations.GLOBAL: "true", annotations.SYNC_SLICES: "true", IMPORT: None}
        meta = {"resourceVersion": service.metadata.resource_version, "annotations": notes}
        path = path_of(SERVICES, *name_of(service))
        await client.request("PATCH", path, {"metadata": meta}, content_type=MERGE_PATCH)

    return await attempt(
        {
            f"{each.metadata.namespace}/{listed_name(each)}": partial(hand_over, each)
            for each in found
            if name_of(each) not in unfinished
        }
    )


async def left_behind(client: Client) -> list[str]:
    """The aliases and `clusterset-` imports, whose slices Cilium's operator will not update."""
    found = set()
    for each in await existing(client, ENDPOINT_SLICES, _IMPORT_SLICES):
        if not is_on_derived_service(each):
            found.add(f"{each.metadata.namespace}/{listed_name(each).partition('.')[0]}")
    return sorted(found)
