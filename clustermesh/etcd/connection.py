"""One gRPC connection to one etcd."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from typing import Any

import grpc
from aetcd import rpc

from clustermesh.etcd.errors import DeniedError, EtcdError, TooLargeError, task_group, translated
from clustermesh.etcd.inbox import Inbox
from clustermesh.etcd.messages import KeyValue, Span
from clustermesh.etcd.watches import WatchStream
from clustermesh.formats.keyspace import HEARTBEAT_KEY
from clustermesh.peers.etcd_config import Target

_PAGE_SIZE = 256
# etcd limits a page by its number of keys, not its bytes. So we start small, and size each page
# by the largest value in the previous one.
_FIRST_PAGE_SIZE = 8
_PAGE_BYTES = 4 * 1024 * 1024
_CALL_TIMEOUT = 10
_PAGE_TIMEOUT = 120
_PROBE_PERIOD = 3
# Probes start on multiples of this. With many peers, sharing wake-ups saves most of their CPU.
_PROBE_TICK = 0.5
# With this header, an etcd member that has lost quorum fails our calls instead of going silent.
_REQUIRE_LEADER = (("hasleader", "true"),)
# Keeps a few hundred peers that list at once under etcd's limit on streams.
_CONCURRENT_CALLS = 64


class Connection:
    """Reads and watches one etcd. Its revisions cannot be compared with another etcd's."""

    def __init__(self, channel: grpc.aio.Channel, target: Target) -> None:
        self.target = target
        self.etcd_id = 0
        self.revision = 0  # the highest that etcd has reported
        self.contact_at = 0.0
        self.round_trip: float | None = None  # of the last periodic probe, in seconds
        self.kv = rpc.KVStub(channel)
        self.leases = rpc.LeaseStub(channel)
        self.maintenance = rpc.MaintenanceStub(channel)
        self._channel = channel
        self._call_slots = asyncio.Semaphore(_CONCURRENT_CALLS)
        self._stream: WatchStream | None = None

    async def close(self) -> None:
        await self._channel.close()

    async def call(self, method: Any, request: Any, timeout: float = _CALL_TIMEOUT) -> Any:
        """Makes a unary call on `kv` or `leases`. Every method here raises only EtcdError."""
        async with self._call_slots:
            return await self._call(method, request, timeout)

    async def probe(self, timeout: float = _CALL_TIMEOUT) -> None:
        """Checks that the connection works and that etcd has a leader.

        It reads a key, because etcd disconnects clients that ping often, and may ignore a watch's
        progress request.
        """
        with suppress(DeniedError):
            await self._call(self.kv.Range, _range(Span.key(HEARTBEAT_KEY)), timeout)
        self.contact_at = time.monotonic()

    async def read(self, *spans: Span) -> dict[bytes, KeyValue]:
        """Reads a few small key ranges in one transaction, up to `_PAGE_SIZE` keys from each."""
        reads = [rpc.RequestOp(request_range=_range(span, limit=_PAGE_SIZE)) for span in spans]
        response = await self.call(self.kv.Txn, rpc.TxnRequest(success=reads))
        return {kv.key: kv for each in response.responses for kv in each.response_range.kvs}

    async def count(self, span: Span) -> int:
        return int((await self.call(self.kv.Range, _range(span, count_only=True))).count)

    async def last_put(self, span: Span) -> int:
        """The revision of the most recently written key, or 0."""
        request = _range(span, limit=1, keys_only=True, sort_target="MOD", sort_order="DESCEND")
        response = await self.call(self.kv.Range, request)
        return int(response.kvs[0].mod_revision) if response.kvs else 0

    async def pages(
        self, span: Span, revision: int = 0, *, keys_only: bool = False
    ) -> AsyncGenerator[tuple[int, Sequence[KeyValue]], None]:
        """Yields the span's keys as (revision, page), at least once. All have the same revision."""
        size = _FIRST_PAGE_SIZE
        while True:
            request = _range(span, limit=size, revision=revision, keys_only=keys_only)
            try:
                page = await self.call(self.kv.Range, request, _PAGE_TIMEOUT)
            except TooLargeError:
                if size == 1:
                    raise
                size = max(size // 4, 1)
                continue
            revision = revision or page.header.revision
            yield revision, page.kvs
            if not (page.more and page.kvs):
                return
            span = Span(page.kvs[-1].key + b"\0", span.end)
            largest = max(len(kv.key) + len(kv.value) for kv in page.kvs)
            size = max(1, min(_PAGE_BYTES // largest, _PAGE_SIZE))

    async def lease_left(self, lease: int) -> tuple[int, int]:
        """A lease's seconds left, which are negative once it has expired, and its granted TTL."""
        request = rpc.LeaseTimeToLiveRequest(ID=lease)
        response = await self.call(self.leases.LeaseTimeToLive, request)
        return response.TTL, response.grantedTTL

    async def maintain(self, method: Any, request: Any) -> Any:
        """Makes a call on `maintenance`, some of whose answers have no header to check."""

        async def send() -> Any:
            return await method(request, timeout=_PAGE_TIMEOUT)

        return await translated(send())

    def inbox(self, *, join: bool = False) -> Inbox:
        """A new `Inbox` to open watches on. It gets events only while `serve` runs."""
        return Inbox(self._watch_stream(), join)

    async def serve(self, after_probe: Callable[[], None] = lambda: None) -> None:
        """Runs the watches and probes the connection. Ends only by raising EtcdError."""
        stream = self._watch_stream()
        error = EtcdError("the connection is closed")
        try:
            async with task_group() as group:
                group.create_task(stream.send())
                group.create_task(stream.receive())
                while True:
                    await asyncio.sleep(_PROBE_PERIOD - time.monotonic() % _PROBE_TICK)
                    started = time.monotonic()
                    await self.probe()
                    self.round_trip = self.contact_at - started
                    after_probe()
        except EtcdError as failure:
            error = failure
            raise
        finally:
            stream.fail(error)

    def _watch_stream(self) -> WatchStream:
        if self._stream is None:
            call = rpc.WatchStub(self._channel).Watch(metadata=_REQUIRE_LEADER)
            self._stream = WatchStream(call, self._check_header)
        return self._stream

    async def _call(self, method: Any, request: Any, timeout: float) -> Any:
        async def send() -> Any:
            return await method(request, timeout=timeout, metadata=_REQUIRE_LEADER)

        response = await translated(send())
        self._check_header(response.header)
        return response

    def _check_header(self, header: Any) -> None:
        """Raises if another etcd answered, which can happen when gRPC reconnects by itself."""
        self.contact_at = time.monotonic()
        self.etcd_id = self.etcd_id or header.cluster_id
        if header.cluster_id != self.etcd_id:
            raise EtcdError(f"etcd cluster {self.etcd_id:x} was replaced by {header.cluster_id:x}")
        self.revision = max(self.revision, header.revision)


def _range(span: Span, **options: object) -> Any:
    return rpc.RangeRequest(key=span.start, range_end=span.end, **options)
