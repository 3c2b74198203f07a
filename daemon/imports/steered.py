"""Backends that are written differently from how their source published them.

These are reserves, and endpoints with qualified hostnames. The slice records what the source
published, so that a restarted daemon can undo the change while the peer is unreachable. A reserve
has that record in its `targetRef`. Other endpoints get none, and their hostnames go in an
annotation.
"""

from collections.abc import Iterable
from hashlib import sha256

from msgspec.structs import asdict, replace

from clustermesh.records import Backend
from kube.reconciler import hostnames
from kube.types import Conditions, Endpoint, EndpointSlice, Hint, Hints, ObjectReference

_API_VERSION, _KIND = "clustermesh-sync.dev/v1alpha1", "RemoteEndpoint"
_CONDITIONS = ("ready", "serving", "terminating")
_ZONE_HINT = "forZone="
_LONGEST_HOSTNAME = 63


class Steered(Backend, frozen=True, gc=False):
    source: Backend = Backend("")

    @property
    def reference(self) -> ObjectReference | None:
        """For a reserve: the source's hostname, its conditions that are true, and its hints."""
        if self.ready == self.source.ready:
            return None
        facts = [each for each in _CONDITIONS if getattr(self.source, each)]
        facts += [_ZONE_HINT + zone for zone in self.source.for_zones]
        return ObjectReference(
            _API_VERSION, _KIND, name=self.source.hostname, field_path=",".join(facts)
        )

    @property
    def original_hostname(self) -> str:
        """The source's hostname, if this backend has another."""
        return "" if self.hostname == self.source.hostname else self.source.hostname


def is_steered(slice_: EndpointSlice) -> bool:
    """Whether any endpoint differs from what its source published."""
    renamed = hostnames.ANNOTATION in slice_.metadata.annotations
    return renamed or any(_unsteered(each) is not each for each in slice_.endpoints)


def is_reserve(endpoint: Endpoint) -> bool:
    """Whether its source calls it ready, and we do not."""
    return endpoint.conditions.ready is False and bool(_unsteered(endpoint).conditions.ready)


def source_endpoints(slice_: EndpointSlice) -> list[Endpoint]:
    """The slice's endpoints, in order, with the conditions and hostnames that their source gave."""
    endpoints = list(map(_unsteered, slice_.endpoints))
    if names := hostnames.original_hostnames(slice_.metadata):
        return [replace(e, hostname=names.get(e.addresses[0], e.hostname)) for e in endpoints]
    return endpoints


def _unsteered(endpoint: Endpoint) -> Endpoint:
    """The endpoint as its `targetRef` records it."""
    reference = endpoint.target_ref
    if reference is None or reference.kind != _KIND:
        return endpoint
    facts = reference.field_path.split(",")
    zones = tuple(Hint(f.removeprefix(_ZONE_HINT)) for f in facts if f.startswith(_ZONE_HINT))
    return replace(
        endpoint,
        conditions=Conditions(*(each in facts for each in _CONDITIONS)),
        hostname=reference.name or None,
        hints=Hints(zones) if zones else endpoint.hints,
        target_ref=None,
    )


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
