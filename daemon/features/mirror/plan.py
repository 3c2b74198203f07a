"""Decides whether an Endpoints object is mirrored, and which writes that takes. It does no I/O."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum

from msgspec.structs import replace

from daemon.features.mirror.endpoints import Contents, Endpoints, Group, contents_of
from daemon.local.slices import is_ready
from kube.ownership import with_ours
from kube.reconciler import Plan, is_owned
from kube.reconciler.endpoints import port_set
from kube.reconciler.plan import SliceChange, order
from kube.reconciler.template import TRIGGER_TIME_ANNOTATION
from kube.types import (
    MANAGED_BY_LABEL,
    SERVICE_NAME_LABEL,
    Conditions,
    Endpoint,
    EndpointPort,
    EndpointSlice,
    ObjectMeta,
    OwnerReference,
    Service,
)

# This differs from the manager of imported slices, because those are never exported.
MANAGER = "endpointslice-mirror.clustermesh-sync.dev"
MIRRORED_SLICES = f"{MANAGED_BY_LABEL}={MANAGER}"
BUILT_IN_SLICES = f"{MANAGED_BY_LABEL}=endpointslicemirroring-controller.k8s.io"

SKIP_LABEL = "endpointslice.kubernetes.io/skip-mirror"
LEADER_ANNOTATION = "control-plane.alpha.kubernetes.io/leader"
_NOT_COPIED = (TRIGGER_TIME_ANNOTATION, "kubectl.kubernetes.io/last-applied-configuration")


class Skip(StrEnum):
    """A reason not to mirror. The first five are those of Kubernetes' own controller."""

    NO_ENDPOINTS = "there is no Endpoints object of this name"
    LABEL = f"the Endpoints object has the label {SKIP_LABEL}=true"
    LEADER = f"the Endpoints object has the annotation {LEADER_ANNOTATION}"
    NO_SERVICE = "there is no Service of this name"
    SELECTOR = "the Service has a selector"
    BUILT_IN = "Kubernetes' own controller mirrors the Endpoints object"


def skip(
    endpoints: Endpoints | None,
    service: Service | None,
    built_in: Iterable[EndpointSlice],
    ours: Iterable[EndpointSlice],
) -> Skip | None:
    """The reason not to mirror the Endpoints object; None if it should be mirrored."""
    if endpoints is None:
        return Skip.NO_ENDPOINTS
    if endpoints.metadata.labels.get(SKIP_LABEL) == "true":
        return Skip.LABEL
    if LEADER_ANNOTATION in endpoints.metadata.annotations:
        return Skip.LEADER
    if service is None:
        return Skip.NO_SERVICE
    if service.spec.selector is not None:
        return Skip.SELECTOR
    theirs = [each for each in _not_deleting(built_in) if is_owned(each, endpoints)]
    # That controller writes one slice at a time and may stall, so keep ours until it is done.
    if theirs and (not _not_deleting(ours) or _have_all_addresses(theirs, contents_of(endpoints))):
        return Skip.BUILT_IN
    return None


def _have_all_addresses(slices: Iterable[EndpointSlice], contents: Contents) -> bool:
    """Whether the slices have every address of the contents, with its ports and readiness."""
    held = _targets((_group(each), each.endpoints) for each in slices)
    return _targets(contents.groups.items()) <= held


def _targets(groups: Iterable[tuple[Group, Iterable[Endpoint]]]) -> set[object]:
    return {
        (
            endpoint.addresses,
            is_ready(endpoint.conditions),
            port.name or "",
            port.port,
            port.protocol,
        )
        for group, members in groups
        for endpoint in members
        for port in group.ports or (EndpointPort(),)
    }


def mirror(endpoints: Endpoints, contents: Contents, existing: Sequence[EndpointSlice]) -> Plan:
    """Plans the writes, in a safe order, that leave one slice for each IP family and port set."""
    kept: dict[Group, EndpointSlice] = {}
    spare: list[EndpointSlice] = []
    for each in _not_deleting(existing):
        if _group(each) in contents.groups and _group(each) not in kept:
            kept[_group(each)] = each
        else:
            spare.append(each)

    changes = []
    for group, members in contents.groups.items():
        old = kept.get(group) or _take_spare(spare, group.family)
        meta = _metadata(old.metadata if old else ObjectMeta(), endpoints.metadata)
        ports = port_set(group.ports)
        if not (
            old
            and _without_trigger_time(old.metadata) == _without_trigger_time(meta)
            and _holds(old, group, members)
        ):
            changes.append(SliceChange(old, EndpointSlice(meta, group.family, members, ports)))
    changes += [SliceChange(old, None) for old in spare]
    return order(changes, may_create=not endpoints.metadata.deletion_timestamp)


def are_current(slices: Sequence[EndpointSlice], contents: Contents) -> bool:
    """Whether the slices, whoever wrote them, hold exactly the endpoints in `contents`."""
    by_group = {_group(each): each for each in _not_deleting(slices)}
    return by_group.keys() == contents.groups.keys() and all(
        _holds(by_group[group], group, members) for group, members in contents.groups.items()
    )


def _without_trigger_time(meta: ObjectMeta) -> ObjectMeta:
    """Blanks the trigger time, so that a difference in only that causes no write."""
    return replace(meta, annotations=meta.annotations | {TRIGGER_TIME_ANNOTATION: ""})


def _not_deleting(slices: Iterable[EndpointSlice]) -> list[EndpointSlice]:
    kept = (each for each in slices if not each.metadata.deletion_timestamp)
    return sorted(kept, key=lambda each: each.metadata.name)


def _group(slice_: EndpointSlice) -> Group:
    return Group(slice_.address_type, frozenset(slice_.ports))


def _take_spare(spare: list[EndpointSlice], family: str) -> EndpointSlice | None:
    """Removes and returns a spare slice of this IP family. Reusing a slice saves a write."""
    for at, each in enumerate(spare):
        if each.address_type == family:
            return spare.pop(at)
    return None


def _holds(slice_: EndpointSlice, group: Group, members: Iterable[Endpoint]) -> bool:
    return _group(slice_) == group and _comparable(slice_.endpoints) == _comparable(members)


def _comparable(endpoints: Iterable[Endpoint]) -> Counter[Endpoint]:
    """Normalizes endpoints for comparison, ignoring order, resourceVersions and all but `ready`.

    Kubernetes' own mirroring controller sets no other condition.
    """
    return Counter(
        replace(
            each,
            conditions=Conditions(each.conditions.ready),
            target_ref=each.target_ref and replace(each.target_ref, resource_version=""),
        )
        for each in endpoints
    )


def _metadata(meta: ObjectMeta, source: ObjectMeta) -> ObjectMeta:
    return with_ours(
        replace(meta, namespace=source.namespace),
        OwnerReference("v1", "Endpoints", source.name, source.uid, True, True),
        source.labels | {SERVICE_NAME_LABEL: source.name, MANAGED_BY_LABEL: MANAGER},
        {key: value for key, value in source.annotations.items() if key not in _NOT_COPIED},
    )
