"""Backends that are written otherwise than their source gave them: reserves and qualified names.

Such an endpoint's `targetRef` records what the source said. A restarted daemon can so undo the
change, or make another, without hearing from the peer.
"""

from collections.abc import Iterable
from hashlib import sha256

from msgspec.structs import asdict, replace

from clustermesh.records import Backend
from kube.types import Conditions, Endpoint, EndpointSlice, ObjectReference

_API_VERSION, _KIND = "clustermesh-sync.dev/v1alpha1", "RemoteEndpoint"
_CONDITIONS = ("ready", "serving", "terminating")
_LONGEST_HOSTNAME = 63


class Steered(Backend, frozen=True, gc=False):
    source: Backend = Backend("")

    @property
    def reference(self) -> ObjectReference:
        """The source's hostname, and those of its conditions that are true."""
        said = ",".join(each for each in _CONDITIONS if getattr(self.source, each))
        return ObjectReference(_API_VERSION, _KIND, name=self.source.hostname, field_path=said)


def is_steered(endpoint: Endpoint) -> bool:
    return endpoint.target_ref is not None and endpoint.target_ref.kind == _KIND


def is_reserve(endpoint: Endpoint) -> bool:
    """Whether its source calls it ready, and we do not."""
    return endpoint.conditions.ready is False and bool(unsteered(endpoint).conditions.ready)


def unsteered(endpoint: Endpoint) -> Endpoint:
    """The endpoint as its source gave it."""
    reference = endpoint.target_ref
    if reference is None or reference.kind != _KIND:
        return endpoint
    said = Conditions(*(each in reference.field_path.split(",") for each in _CONDITIONS))
    return replace(endpoint, conditions=said, hostname=reference.name or None, target_ref=None)


def source_endpoints(slice_: EndpointSlice) -> list[Endpoint]:
    """The slice's endpoints, in order, with the conditions and hostnames that their source gave."""
    return list(map(unsteered, slice_.endpoints))


def as_reserves(backends: Iterable[Backend]) -> list[Backend]:
    """Marks the ready backends as terminating.

    DNS and ingress controllers then leave them out, but kube-proxy uses them when none is ready.
    """
    return [
        replace(_steered(each), ready=False, serving=True, terminating=True) if each.ready else each
        for each in backends
    ]


def qualified(backends: Iterable[Backend], cluster: str) -> list[Backend]:
    return [
        replace(_steered(each), hostname=qualify(each.hostname, cluster)) if each.hostname else each
        for each in backends
    ]


def qualify(hostname: str, cluster: str) -> str:
    """As in `pg-0-east`. A hash stands in for the end of a hostname that does not fit."""
    if len(name := f"{hostname}-{cluster}") <= _LONGEST_HOSTNAME:
        return name
    end = f"-{sha256(hostname.encode()).hexdigest()[:12]}-{cluster}"
    return hostname[: _LONGEST_HOSTNAME - len(end)] + end


def _steered(backend: Backend) -> Steered:
    return backend if isinstance(backend, Steered) else Steered(**asdict(backend), source=backend)
