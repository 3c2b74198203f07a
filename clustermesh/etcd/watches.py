"""Carries all of a connection's watches on one stream, since etcd allows few streams."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

import grpc
from aetcd import rpc

from clustermesh.etcd.errors import EtcdError, from_reason, translated
from clustermesh.etcd.inbox import Inbox
from clustermesh.etcd.messages import Event, Span, detached

_CREATE_TIMEOUT = 15
# The most watch requests that may be unanswered; each reader has at most one. This also bounds the
# request queue, since a cancel is sent only for a watch that was created.
_MAX_UNANSWERED = 2048
_DELETE = rpc.Event.DELETE


class WatchStream:
    """One gRPC watch stream. It creates and cancels watches, and routes events to their inboxes."""

    def __init__(self, call: Any, check_header: Callable[[Any], None]) -> None:
        self.inboxes: dict[Inbox, list[int]] = {}
        self._call = call
        self._check_header = check_header
        self._error: EtcdError | None = None
        self._requests: asyncio.Queue[Any] = asyncio.Queue()
        self._creating: deque[tuple[Inbox, asyncio.Future[EtcdError | None]]] = deque()
        self._watches: dict[int, Inbox] = {}
        # We choose the watch IDs, from 1. Older etcds report a denied watch under ID 0, which
        # would stop the events of a working watch with that ID.
        self._ids = count(1)

    async def create(self, inbox: Inbox, span: Span, from_revision: int, puts: bool) -> None:
        if self._error:
            raise self._error
        if len(self._creating) >= _MAX_UNANSWERED:
            raise EtcdError("etcd has stopped answering requests to watch")
        answer: asyncio.Future[EtcdError | None] = asyncio.get_running_loop().create_future()
        self._creating.append((inbox, answer))
        request = rpc.WatchCreateRequest(
            key=span.start,
            range_end=span.end,
            start_revision=from_revision,
            watch_id=next(self._ids),
            fragment=True,
            filters=[] if puts else [rpc.WatchCreateRequest.NOPUT],
        )
        self._requests.put_nowait(rpc.WatchRequest(create_request=request))
        try:
            async with asyncio.timeout(_CREATE_TIMEOUT):
                refusal = await answer
        except TimeoutError:
            refusal = EtcdError("no answer in time")
        if refusal:
            raise refusal

    def close(self, inbox: Inbox) -> None:
        for watch_id in self.inboxes.pop(inbox, ()):
            self._watches.pop(watch_id, None)
            self._cancel(watch_id)

    def fail(self, error: EtcdError) -> None:
        self._error = error
        self._call = None  # a reference to the call would keep its socket open
        for inbox in self.inboxes:
            inbox.fail(error)
        for _, answer in self._creating:
            if not answer.done():
                answer.set_result(error)

    async def send(self) -> None:
        # When the stream breaks, `receive` gets the real reason.
        with suppress(EtcdError):
            while True:
                await translated(self._call.write(await self._requests.get()))

    async def receive(self) -> None:
        """Routes each watch response from etcd to its inbox. Ends only by raising EtcdError."""
        while (response := await translated(self._call.read())) is not grpc.aio.EOF:
            self._check_header(response.header)
            if response.created:
                self._created(response)
            elif (inbox := self._watches.get(response.watch_id)) is None:
                continue
            elif response.canceled:
                inbox.fail(
                    from_reason(response.cancel_reason or "the watch fell behind compaction")
                )
            else:
                inbox.deliver(Event(detached(e.kv), e.type == _DELETE) for e in response.events)
        raise EtcdError("etcd closed the watch stream")

    def _created(self, response: Any) -> None:
        if not self._creating:
            raise EtcdError("etcd confirmed a watch that nobody asked for")
        inbox, answer = self._creating.popleft()  # etcd answers in the order of the requests
        if not answer.done():
            answer.set_result(from_reason(response.cancel_reason) if response.canceled else None)
        if response.canceled:
            return
        if inbox in self.inboxes:
            self.inboxes[inbox].append(response.watch_id)
            self._watches[response.watch_id] = inbox
        else:
            self._cancel(response.watch_id)

    def _cancel(self, watch_id: int) -> None:
        request = rpc.WatchCancelRequest(watch_id=watch_id)
        self._requests.put_nowait(rpc.WatchRequest(cancel_request=request))
