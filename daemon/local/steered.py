"""Recovers endpoints as a peer published them, from a slice that steering has changed.

A reserve's original state is in its `targetRef`. The originals of qualified hostnames are in an
annotation of the slice.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from kube.reconciler import hostnames
from kube.types import Conditions, Endpoint, EndpointSlice, Hint, Hints

RESERVE_KIND = "RemoteEndpoint"
CONDITIONS = ("ready", "serving", "terminating")
ZONE_HINT = "forZone="


def is_steered(slice_: EndpointSlice) -> bool:
    """Whether any endpoint differs from what its source published."""
    renamed = hostnames.ANNOTATION in slice_.metadata.annotations
    return renamed or any(_unsteered(each) is not each for each in slice_.endpoints)


def is_reserve(endpoint: Endpoint) -> bool:
    """Whether the endpoint is a reserve: its peer published it as ready, but we did not."""
    return endpoint.conditions.ready is False and bool(_unsteered(endpoint).conditions.ready)


def has_stopped(slices: Iterable[EndpointSlice]) -> bool:
    """Whether we have made any endpoint in the slices stop serving."""
    endpoints = (each for slice_ in slices for each in slice_.endpoints)
    return any(e.conditions.serving is False and _unsteered(e) is not e for e in endpoints)


def source_endpoints(slice_: EndpointSlice) -> list[Endpoint]:
    """The slice's endpoints, in order, with the conditions and hostnames that their source gave."""
    endpoints = list(map(_unsteered, slice_.endpoints))
    if names := hostnames.original_hostnames(slice_.metadata):
        return [replace(e, hostname=names.get(e.addresses[0], e.hostname)) for e in endpoints]
    return endpoints


def _unsteered(endpoint: Endpoint) -> Endpoint:
    """The endpoint as its peer published it, if it is a reserve. Any other is returned as it is."""
    reference = endpoint.target_ref
    if reference is None or reference.kind != RESERVE_KIND:
        return endpoint
    facts = reference.field_path.split(",")
    zones = tuple(Hint(f.removeprefix(ZONE_HINT)) for f in facts if f.startswith(ZONE_HINT))
    return replace(
        endpoint,
        conditions=Conditions(*(each in facts for each in CONDITIONS)),
        hostname=reference.name or None,
        hints=Hints(zones) if zones else endpoint.hints,
        target_ref=None,
    )
