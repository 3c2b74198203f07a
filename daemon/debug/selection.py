"""A request's filter and paging, and iteration that does not block the event loop."""

import asyncio
import base64
import bisect
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import Self, TypeVar

import grpc
import msgspec

from clustermesh.formats.validate import escaped, is_dns_label
from clustermesh.read.store.view import View
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.explain.subject import Subject
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.imports.reasons.names import shown_target
from daemon.local.services import LocalServices
from daemon.local.targets import Kind
from daemon.runtime.findings import some
from kube.cache.store import Name
from kube.mcs import is_derived_name, service_names

T = TypeVar("T")
K = TypeVar("K", bound=tuple[str, ...])

_TIME_SLICE = 0.002
_PAGE_SIZE = 500
_MAX_PAGE_SIZE = 5000
_KINDS = {
    pb.KIND_UNSPECIFIED: None,
    pb.KIND_SERVICE: Subject.SERVICE,
    pb.KIND_IMPORT: Subject.IMPORT,
}


class RequestError(Exception):
    """A call that must be aborted with this gRPC status code and message."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yields the items, and lets other tasks run every few milliseconds."""
    pause_at = time.monotonic() + _TIME_SLICE
    for item in items:
        yield item
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + _TIME_SLICE


@dataclass(frozen=True)
class Selection:
    """The peers and pairs that a request's filter matches. An empty field matches everything."""

    peers: Peers
    local: LocalServices
    imports: Imports
    cluster: str = ""
    namespace: str = ""
    name: str = ""
    kind: Subject | None = None

    @classmethod
    def of(
        cls,
        peers: Peers,
        local: LocalServices,
        imports: Imports,
        request: pb.Filter | pb.GetServiceRequest | pb.ExplainServiceRequest,
    ) -> Self:
        """The selection of a request. Raises RequestError for a bad name or an unknown cluster."""
        if request.kind not in _KINDS:
            raise RequestError(grpc.StatusCode.INVALID_ARGUMENT, f"there is no kind {request.kind}")
        kind = _KINDS[request.kind]
        self = cls(peers, local, imports, request.cluster, request.namespace, request.name, kind)
        for field in ("cluster", "namespace", "name"):
            value = getattr(self, field)
            required = field != "cluster" and not isinstance(request, pb.Filter)
            if (value or required) and not is_dns_label(value):
                raise RequestError(
                    grpc.StatusCode.INVALID_ARGUMENT,
                    f"{field} '{escaped(value)}' must be 1 to 63 lower-case letters, digits and "
                    "dashes",
                )
        known = imports.is_local(self.cluster) or imports.pairs.of_cluster(self.cluster)
        if self.cluster and not (known or self.views()):
            names = some(sorted(peers.views), 10) or "none"
            message = f"there is no remote cluster {self.cluster}; the peers are: {names}"
            raise RequestError(grpc.StatusCode.INVALID_ARGUMENT, message)
        return self

    def matches(self, pair: Pair) -> bool:
        if self.cluster not in ("", pair.cluster) or self.namespace not in ("", pair.namespace):
            return False
        if self.kind and is_derived_name(pair.service) != (self.kind is Subject.IMPORT):
            return False
        return not self.name or pair.service in self._names(pair.namespace)

    def matches_record(self, cluster: str, record: Name) -> bool:
        """Whether a peer's record matches, or a Service that gets its backends does."""
        names = record, *self.local.targets_of(record)
        return any(self.matches(Pair(*name, cluster)) for name in names)

    def import_of(self, name: Name) -> Name | None:
        """The import that a Service or a record belongs to, if that is known."""
        # The user may have named an import that no cluster has exported yet.
        if self.name and name[1] in service_names(name[0], self.name):
            return name[0], self.name
        return shown_target(self.local, name).imported

    def import_name(self, name: Name) -> str:
        imported = self.import_of(name)
        return imported[1] if imported else ""

    def views(self) -> list[View]:
        return [
            view for name, view in sorted(self.peers.views.items()) if self.cluster in ("", name)
        ]

    async def pairs(self) -> AsyncIterator[Pair]:
        index = self.imports.pairs
        candidates: Iterable[Pair] = index
        if self.namespace and self.name:
            names = self._names(self.namespace)
            candidates = [p for name in names for p in index.of_service((self.namespace, name))]
        async for pair in paced(candidates):
            if self.matches(pair) and not self._is_duplicate(pair):
                yield pair

    def _names(self, namespace: str) -> tuple[str, ...]:
        """The Services that `name` can stand for: itself, and those of an import."""
        name = self.local.shown_name((namespace, self.name))[1]
        return tuple({self.name, *service_names(namespace, name)})

    def _is_duplicate(self, pair: Pair) -> bool:
        """Whether the pair is only a record, which an import's Service of another name uses.

        That is so beside clustermesh-apiserver, where the record's name is the carrier's.
        """
        local, name = self.local, pair.name
        users = (each for each in local.targets_of(name) if each != name)
        is_used = any(local.target(each).kind is Kind.IMPORT for each in users)
        return is_used and name not in local.import_targets and pair not in self.imports.slices


async def page(
    keys: AsyncIterator[K], request: pb.ListServicesRequest | pb.ListRejectedRecordsRequest
) -> tuple[list[K], str]:
    """Returns the requested page of `keys`, sorted, and the next page's token if there is one.

    The token is the last key, so a change between two pages repeats and skips nothing.
    """
    size = min(request.page_size or _PAGE_SIZE, _MAX_PAGE_SIZE)
    after = _decode(request.page_token) if request.page_token else ()
    lowest: list[K] = []
    async for key in keys:
        if key > after and (len(lowest) <= size or key < lowest[-1]):
            bisect.insort(lowest, key)
            del lowest[size + 1 :]
    if len(lowest) <= size:
        return lowest, ""
    del lowest[size:]
    return lowest, base64.urlsafe_b64encode(msgspec.json.encode(lowest[-1])).decode()


def _decode(token: str) -> tuple[str, ...]:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(token), type=tuple[str, ...])
    except (ValueError, msgspec.DecodeError):
        message = "page_token is not the next_page_token of an earlier answer"
        raise RequestError(grpc.StatusCode.INVALID_ARGUMENT, message) from None
