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
from daemon.imports.pairs import Pair, PairIndex
from daemon.imports.peers import Peers
from daemon.runtime.findings import some

T = TypeVar("T")
K = TypeVar("K", bound=tuple[str, ...])

_TIME_SLICE = 0.002
_PAGE_SIZE = 500
_MAX_PAGE_SIZE = 5000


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
    index: PairIndex
    cluster: str = ""
    namespace: str = ""
    name: str = ""

    @classmethod
    def of(
        cls,
        peers: Peers,
        index: PairIndex,
        request: pb.Filter | pb.GetServiceRequest | pb.ExplainServiceRequest,
    ) -> Self:
        """The selection of a request. Raises RequestError for a bad name or an unknown cluster."""
        self = cls(peers, index, request.cluster, request.namespace, request.name)
        for field in ("cluster", "namespace", "name"):
            value = getattr(self, field)
            required = field != "cluster" and not isinstance(request, pb.Filter)
            if (value or required) and not is_dns_label(value):
                raise RequestError(
                    grpc.StatusCode.INVALID_ARGUMENT,
                    f"{field} '{escaped(value)}' must be 1 to 63 lower-case letters, digits and "
                    "dashes",
                )
        if self.cluster and not (self.views() or index.of_cluster(self.cluster)):
            names = some(sorted(peers.views), 10) or "none"
            message = f"there is no remote cluster {self.cluster}; the peers are: {names}"
            raise RequestError(grpc.StatusCode.INVALID_ARGUMENT, message)
        return self

    def matches(self, pair: Pair) -> bool:
        return (
            self.cluster in ("", pair.cluster)
            and self.namespace in ("", pair.namespace)
            and self.name in ("", pair.service)
        )

    def views(self) -> list[View]:
        return [
            view for name, view in sorted(self.peers.views.items()) if self.cluster in ("", name)
        ]

    async def pairs(self) -> AsyncIterator[Pair]:
        index = self.index
        one_service = self.namespace and self.name
        candidates = index.of_service((self.namespace, self.name)) if one_service else index
        async for pair in paced(candidates):
            if self.matches(pair):
                yield pair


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
