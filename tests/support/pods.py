"""Short descriptions of the reconciler's inputs, and a plan carried out on a list of slices."""

from collections import Counter
from itertools import count

from msgspec.structs import replace

from kube.reconciler import Options, Pod, Verb, reconcile
from kube.types import (
    HEADLESS_LABEL,
    MANAGED_BY_LABEL,
    SERVICE_NAME_LABEL,
    Conditions,
    Endpoint,
    EndpointPort,
    EndpointSlice,
    ObjectMeta,
    OwnerReference,
    Service,
    ServiceSpec,
)

MANAGER = "test"
READY = Conditions(True, True, False)
UNREADY = Conditions(False, False, False)
LABELS = {SERVICE_NAME_LABEL: "foo", MANAGED_BY_LABEL: MANAGER, HEADLESS_LABEL: ""}
OWNER = OwnerReference("v1", "Service", "foo", "foo-uid", True, True)

_numbers = count()


def ports(number=80):
    return (EndpointPort("foo", number, "TCP"),)


PORTS = ports()


def service(*, labels=None, annotations=None, deleting=False, **spec):
    meta = ObjectMeta(
        "foo",
        "shop",
        OWNER.uid,
        labels=labels or {},
        annotations=annotations or {},
        deletion_timestamp="2026-01-01T00:00:00Z" if deleting else None,
    )
    return Service(meta, ServiceSpec(**{"ip_families": ("IPv4",), **spec}))


def pod(index, ports=PORTS, conditions=READY, **fields):
    return Pod(f"10.0.{index // 250}.{index % 250 + 1}", ports, conditions, **fields)


def pods(size, ports=PORTS):
    """Every third is not ready."""
    return [pod(index, ports, READY if index % 3 else UNREADY) for index in range(size)]


def slice_of(members, ports=PORTS, family="IPv4", **meta):
    """A slice as the reconciler would have written it, but for `meta`."""
    usual = {"name": f"old-{next(_numbers):06}", "labels": LABELS, "owner_references": (OWNER,)}
    endpoints = tuple(Endpoint((each.ip,), each.conditions, each.hostname) for each in members)
    return EndpointSlice(ObjectMeta(namespace="shop", **usual | meta), family, endpoints, ports)


def plan_for(members, existing=(), *, of=None, nodes=None, limit=100, **options):
    options = Options(MANAGER, limit, **options)
    return reconcile(of or service(), members, nodes or {}, existing, options)


def apply(plan, existing=()):
    """Refuses what the apiserver would: a write to no slice, or a change of address type."""
    slices = {each.metadata.name: each for each in existing}
    for verb, new, *_ in plan:
        name = new.metadata.name
        if verb is Verb.CREATE:
            assert not name
            name = f"new-{next(_numbers):06}"
            slices[name] = replace(new, metadata=replace(new.metadata, name=name))
        elif verb is Verb.UPDATE:
            assert slices[name].address_type == new.address_type
            slices[name] = new
        else:
            del slices[name]
    return list(slices.values())


def synced(members, existing=(), **arguments):
    return apply(plan_for(members, existing, **arguments), existing)


def writes(plan):
    """Creates, updates and deletes."""
    counts = Counter(write.verb for write in plan)
    return tuple(counts[verb] for verb in Verb)


def sizes(slices):
    return sorted((len(each.endpoints) for each in slices), reverse=True)


def addresses(slices):
    return sorted(endpoint.addresses[0] for each in slices for endpoint in each.endpoints)
