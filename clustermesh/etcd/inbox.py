"""A bounded buffer between a connection's watch stream and one reader."""

import asyncio
from collections.abc import Iterable
from itertools import count
from typing import Protocol, Self

from clustermesh.etcd.errors import EtcdError, FellBehindError
from clustermesh.etcd.messages import Event, Span

MAX_BYTES = 32 * 1024 * 1024
# A reader that uses `join` applies each batch without a pause, so a batch must stay small.
MAX_JOINED_EVENTS = 10_000
_EVENT_BYTES = 256


class _Stream(Protocol):
    inboxes: dict["Inbox", list[int]]

    async def create(self, inbox: "Inbox", span: Span, from_revision: int, puts: bool) -> None: ...

    def close(self, inbox: "Inbox") -> None: ...


class Inbox:
    """Collects the events of some watches. Events of different watches come in no set order.

    With `join`, a put replaces any waiting put of the same key. Deletes are never dropped. The put
    before a delete is kept without its value, because its lease shows whether the key expired.
    """

    def __init__(self, stream: _Stream, join: bool) -> None:
        self._stream = stream
        self._join = join
        self._events: dict[int, Event] = {}  # in order of arrival
        self._puts: dict[bytes, int] = {}  # by key, the number of its last event if that is a put
        self._numbers = count()
        self._bytes = 0
        self._error: EtcdError | None = None
        self._woken = asyncio.Event()

    def __enter__(self) -> Self:
        self._stream.inboxes[self] = []
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close(self)

    async def watch(self, span: Span, from_revision: int = 0, *, puts: bool = True) -> None:
        """Opens a watch, and waits for etcd to accept it. Without `puts`, only deletes arrive."""
        await self._stream.create(self, span, from_revision, puts)

    async def take(self, timeout: float | None) -> list[Event]:
        """Waits for events and returns them all; none if `timeout` or `wake` comes first.

        Raises FellBehindError if events were lost.
        """
        if not self._woken.is_set():
            timer = asyncio.get_running_loop().call_later(timeout, self.wake) if timeout else None
            try:
                await self._woken.wait()
            finally:
                if timer:
                    timer.cancel()
        self.raise_if_failed()
        self._woken.clear()
        return self._drain()

    def raise_if_failed(self) -> None:
        if self._error:
            raise self._error

    def wake(self) -> None:
        self._woken.set()

    def deliver(self, events: Iterable[Event]) -> None:
        for event in events:
            number = next(self._numbers)
            if self._join:
                self._supersede(event, number)
            self._events[number] = event
            self._bytes += _size(event)
        if self._bytes > MAX_BYTES or (self._join and len(self._events) > MAX_JOINED_EVENTS):
            self._drain()
            self._stream.close(self)
            self.fail(FellBehindError("changes came faster than we could take them"))
        self.wake()

    def fail(self, error: EtcdError) -> None:
        self._error = error
        self.wake()

    def _supersede(self, event: Event, number: int) -> None:
        earlier = self._puts.pop(event.kv.key, None)
        if not event.deleted:
            self._puts[event.kv.key] = number
        if earlier is None:
            return
        if event.deleted:
            put = self._events[earlier].kv
            self._bytes -= len(put.value)
            put.value = b""
        else:
            self._bytes -= _size(self._events.pop(earlier))

    def _drain(self) -> list[Event]:
        events = list(self._events.values())
        self._events, self._puts, self._bytes = {}, {}, 0
        return events


def _size(event: Event) -> int:
    return _EVENT_BYTES + len(event.kv.key) + len(event.kv.value)
