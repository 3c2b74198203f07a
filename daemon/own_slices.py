"""Reads this cluster's own EndpointSlices: which still count, and what their conditions mean."""

from collections.abc import Iterable

from kube.types import MANAGED_BY_LABEL, Conditions, EndpointSlice, Service

_POD_CONTROLLER = "endpointslice-controller.k8s.io"


def current_slices(service: Service, slices: Iterable[EndpointSlice]) -> list[EndpointSlice]:
    """Of the slices with the Service's label, those that give its backends, sorted by name."""
    if service.spec.type == "ExternalName":
        return []
    usable = (each for each in slices if each.address_type != "FQDN")
    current = (each for each in usable if not _is_leftover(service, each))
    return sorted(current, key=lambda each: each.metadata.name)


def _is_leftover(service: Service, slice_: EndpointSlice) -> bool:
    """Whether its writer has stopped updating it, so that its addresses may be anyone's by now."""
    meta, has_selector = slice_.metadata, service.spec.selector is not None
    if meta.deletion_timestamp:
        return True
    for owner in meta.owner_references:
        if (owner.api_version, owner.name) != ("v1", service.metadata.name):
            continue
        if owner.kind == "Endpoints":
            return has_selector  # which ends mirroring
        if owner.kind == "Service":
            from_pods = meta.labels.get(MANAGED_BY_LABEL) == _POD_CONTROLLER
            return owner.uid != service.metadata.uid or (from_pods and not has_selector)
    return False


def is_ready(conditions: Conditions) -> bool:
    return conditions.ready is not False


def is_serving(conditions: Conditions) -> bool:
    """Mirrored slices set only `ready`, which then speaks for `serving` too."""
    return is_ready(conditions) if conditions.serving is None else conditions.serving
