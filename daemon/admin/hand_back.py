"""Rewrites imported slices so that Cilium's operator can take them over without a gap.

The operator identifies an endpoint by its address, hostname and targetRef, and a slice by its
ports. It removes an endpoint that it does not recognise and adds it again, possibly in a later
write, so the endpoint would be missing for a moment. It corrects any other difference, such as the
zone, in place.
"""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from daemon.admin.cleanup import attempt
from daemon.admin.hand_back_imports import is_on_derived_service, with_ciliums_manager
from daemon.local.annotations import LOCAL, MESH_MANAGER, OTHER_SLICES, TARGET_SLICES
from daemon.local.names import listed_name
from daemon.local.steered import source_endpoints
from daemon.runtime.leftovers import existing
from kube.api.client import Client
from kube.reconciler.hostnames import with_original_hostnames
from kube.types import ENDPOINT_SLICES, MANAGED_BY_LABEL, EndpointSlice, ObjectReference


def in_operator_form(slice_: EndpointSlice) -> EndpointSlice:
    """The slice with the operator's targetRefs, and without appProtocol, which it never writes."""
    pod = partial(ObjectReference, "cilium.io", "store.ClusterService", slice_.metadata.namespace)
    return replace(
        slice_,
        metadata=with_original_hostnames(slice_.metadata, (), {}),
        endpoints=tuple(
            replace(each, target_ref=pod(f"fake-pod-{each.addresses[0]}"))
            for each in source_endpoints(slice_)  # the operator does no steering
        ),
        ports=tuple(replace(port, app_protocol=None) for port in slice_.ports),
    )


async def find(client: Client) -> list[EndpointSlice]:
    """The imported slices that are not in the operator's form, each as it is to be written."""
    slices = await existing(client, ENDPOINT_SLICES, TARGET_SLICES)
    has_local = any(LOCAL in each.metadata.annotations for each in slices)
    originals = await existing(client, ENDPOINT_SLICES, OTHER_SLICES) if has_local else []
    found = []
    for old in slices:
        new = with_ciliums_manager(old, originals) if is_on_derived_service(old) else old
        if new.metadata.labels[MANAGED_BY_LABEL] == MESH_MANAGER:
            new = in_operator_form(new)
        if new != old:
            found.append(new)
    return found


async def rewrite(client: Client, slices: Sequence[EndpointSlice]) -> dict[str, str]:
    """Writes the slices that `find` gave, except any that changed since it was read.

    Returns each slice that was tried, as NAMESPACE/NAME, with its error message or "".
    """
    return await attempt(
        {
            f"{each.metadata.namespace}/{listed_name(each)}": partial(
                client.update, ENDPOINT_SLICES, each
            )
            for each in slices
        }
    )
