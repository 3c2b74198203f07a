"""Makes reserves and qualified hostnames: backends that differ from what their peer published.

A reserve is a ready backend that is written as terminating, so that it takes no traffic while any
other is ready. One that is also stopped does not serve, and takes none at all. The slice records
what the peer published, so that a restarted daemon can undo the change while it cannot read the
peer. `daemon.local.steered` reads that record.
"""

from collections.abc import Iterable
from enum import StrEnum
from hashlib import sha256

from msgspec.structs import replace

from clustermesh.formats.records import Backend
from daemon.local.steered import CONDITIONS, RESERVE_KIND, ZONE_HINT
from kube.types import ObjectReference

_API_VERSION = "clustermesh-sync.dev/v1alpha1"
_LONGEST_HOSTNAME = 63


class Why(StrEnum):
    """Why a backend is a reserve."""

    UNUSED = "drained, or in a failover tier that is not in use"
    UNREACHABLE = "its cluster's Pods are unreachable"
    OVER_SHARE = "over its cluster's share"


class SteeredBackend(Backend, frozen=True, gc=False):
    """A backend that we have changed. `source` is the backend as its peer published it."""

    source: Backend = Backend("")
    why: Why = Why.UNUSED

    @property
    def reference(self) -> ObjectReference | None:
        """A reserve's `targetRef`, which records its original hostname, conditions and hints."""
        if self.ready == self.source.ready and self.serving == self.source.serving:
            return None
        facts = [each for each in CONDITIONS if getattr(self.source, each)]
        facts += [ZONE_HINT + zone for zone in self.source.for_zones]
        return ObjectReference(
            _API_VERSION, RESERVE_KIND, name=self.source.hostname, field_path=",".join(facts)
        )

    @property
    def original_hostname(self) -> str:
        """The hostname that the peer published, if we have changed it. Otherwise it is empty."""
        return "" if self.hostname == self.source.hostname else self.source.hostname


def as_reserve(backend: Backend, why: Why) -> Backend:
    """Marks a ready backend as terminating.

    DNS and ingress controllers then leave it out, but kube-proxy uses it when none is ready.
    """
    if not backend.ready:
        return backend
    return replace(_steered(backend), ready=False, serving=True, terminating=True, why=why)


def as_stopped(backend: Backend) -> Backend:
    """Marks a backend that is not ready as not serving, so that kube-proxy moves its UDP flows."""
    return replace(_steered(backend), serving=False) if backend.serving else backend


def qualified(backends: Iterable[Backend], cluster: str) -> list[Backend]:
    """The backends, with the cluster's name added to each hostname."""
    return [
        replace(_steered(each), hostname=qualify(each.hostname, cluster)) if each.hostname else each
        for each in backends
    ]


def qualify(hostname: str, cluster: str) -> str:
    """A hostname such as `pg-0-east`. If it is too long, a hash replaces the end of `hostname`."""
    if len(name := f"{hostname}-{cluster}") <= _LONGEST_HOSTNAME:
        return name
    end = f"-{sha256(hostname.encode()).hexdigest()[:12]}-{cluster}"
    return hostname[: _LONGEST_HOSTNAME - len(end)] + end


def _steered(backend: Backend) -> SteeredBackend:
    if isinstance(backend, SteeredBackend):
        return backend
    fields = {name: getattr(backend, name) for name in Backend.__struct_fields__}
    return SteeredBackend(**fields, source=backend)
