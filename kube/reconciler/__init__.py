"""Decides which EndpointSlices a Service needs. It does no I/O and knows nothing of clusters."""

from collections.abc import Iterable, Mapping, Sequence

from kube.reconciler.endpoints import Node, Pod, address_types, wanted_endpoints
from kube.reconciler.packing import pack
from kube.reconciler.plan import Plan, SliceChange, Verb, Write, order
from kube.reconciler.template import Options, Template, is_owned
from kube.types import EndpointSlice, Service

__all__ = [
    "Node",
    "Options",
    "Plan",
    "Pod",
    "Verb",
    "Write",
    "address_types",
    "is_owned",
    "reconcile",
    "removal",
]


def reconcile(
    service: Service,
    pods: Iterable[Pod],
    nodes: Mapping[str, Node],
    existing: Sequence[EndpointSlice],
    options: Options,
) -> Plan:
    """Returns the writes, in a safe order, that make `existing` hold just the pods' endpoints.

    1. Turn the pods into endpoints, grouped by IP family and port set.
    2. Delete the slices of a family that the Service lacks, and those that it does not own.
    3. Pack each family's endpoints into its remaining slices, and into new ones.
    4. Order the writes, so that an endpoint that moves is never missing.
    """
    pods = list(pods)
    hostnames = {pod.ip: pod.original_hostname for pod in pods if pod.original_hostname}
    template = Template.of(service, options)
    wanted = wanted_endpoints(service, pods, nodes)
    reusable: dict[str, list[EndpointSlice]] = {family: [] for family in address_types(service)}
    changes: list[SliceChange] = []
    for old in sorted(existing, key=lambda slice_: slice_.metadata.name):
        if old.metadata.deletion_timestamp:
            continue
        if old.address_type in reusable and is_owned(old, service):
            reusable[old.address_type].append(old)
        else:
            changes.append(SliceChange(old, None))
    for family, slices in reusable.items():
        changes += pack(family, wanted[family], slices, template, hostnames, options.max_endpoints)
    return order(changes, may_create=not service.metadata.deletion_timestamp)


def removal(existing: Sequence[EndpointSlice]) -> Plan:
    """Returns the writes that delete all of the slices."""
    return order(SliceChange(old, None) for old in existing if not old.metadata.deletion_timestamp)
