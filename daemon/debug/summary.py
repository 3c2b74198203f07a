"""The WatchSummary call: the status, every service's summary, and then those that change.

Its listeners only note which Services to look at again. So a slow reader costs no memory, and a
burst of changes to one Service costs one summary.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from daemon.debug import messages
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.summary.summarizer import Subject, Summarizer, Summary
from daemon.imports.pairs import pair_of
from kube.cache.store import Name, Origin
from kube.types import EndpointSlice

_PERIOD = 0.25
_STATUS_PERIOD = 0.75
_RECHECK_LOSSES = 60.0
_WAIT_FOR_OWN_ENDPOINTS = 3.0
_SERVICES_PER_MESSAGE = 200
# A write needs many turns of the loop, so we pause for real, and for longer while writes wait.
_WORK, _PAUSE, _PAUSE_FOR_WRITES = 0.002, 0.001, 0.008


class SummaryStream:
    """What one client has been sent, and the Services that may have changed since."""

    def __init__(
        self,
        summarizer: Summarizer,
        status: Callable[[], Awaitable[pb.ListClustersResponse]],
        send: Callable[[pb.WatchSummaryResponse], Awaitable[None]],
    ) -> None:
        self._summarizer = summarizer
        self._status = status
        self._send = send
        self._changed: set[Name] = set()
        self._sent: dict[Subject, tuple[str, int]] = {}  # the kind, and the summary's hash
        self._troubled: Mapping[Name, Sequence[str]] = {}
        self._message = pb.WatchSummaryResponse()
        self._status_due = 0.0
        self._ready = self._listed = False

    async def run(self) -> None:
        """Sends messages until it is cancelled."""
        await self._flush()
        await self._wait_for_caches()
        with self._listening():
            self._everything_changed()
            recheck_at = time.monotonic() + _RECHECK_LOSSES
            while True:
                await self._send_changes()
                await asyncio.sleep(_PERIOD)
                if time.monotonic() > recheck_at:  # no event says that a loss is forgotten
                    self._changed.update(self._summarizer.losses.by_service)
                    recheck_at = time.monotonic() + _RECHECK_LOSSES

    async def _wait_for_caches(self) -> None:
        """Without them every Service would seem to be missing, or to lack its own endpoints."""
        own = self._summarizer.local_endpoints
        own.start_watching()
        give_up_at = time.monotonic() + _WAIT_FOR_OWN_ENDPOINTS
        while not (self._ready and (own.listed or time.monotonic() > give_up_at)):
            await asyncio.sleep(_PERIOD / 5)
            await self._flush()

    @contextmanager
    def _listening(self) -> Iterator[None]:
        source, note = self._summarizer, self._changed.add
        subscriptions: tuple[tuple[list[Any], object], ...] = (
            (source.imports.listeners, lambda pair, _: note(pair.name)),
            (source.imports.tier_listeners, lambda name, _: note(name)),
            (source.imports.slice_cache.handlers, self._slice_changed),
            (source.slices.listeners, lambda outcome: note(outcome.pair.name)),
            (source.local.listeners, lambda name, _: note(name)),
            (
                source.local_endpoints.listeners,
                lambda name: note(name) if name else self._everything_changed(),
            ),
        )
        with ExitStack() as stack:
            for listeners, listener in subscriptions:
                listeners.append(listener)
                stack.callback(listeners.remove, listener)
            yield

    def _everything_changed(self) -> None:
        self._changed.update(self._summarizer.local.services.objects)

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, _: Origin
    ) -> None:
        self._changed.update(pair_of(each).name for each in (old, new) if each)

    def _subjects(self) -> Iterator[Subject]:
        """Takes what has changed. A Service that changes again before its turn is seen once."""
        before, self._troubled = self._troubled, self._summarizer.troubled_imports()
        for name in before.keys() | self._troubled.keys():
            if before.get(name) != self._troubled.get(name):
                yield Subject(*name, is_import=True)
                self._changed.update(self._summarizer.local.targets_of_import(name))
        for name in list(self._changed):
            self._changed.discard(name)
            yield self._summarizer.subject_of(name)

    async def _send_changes(self) -> None:
        pause_at = time.monotonic() + _WORK
        for subject in self._subjects():
            self._add(subject, self._summarizer.summarize(subject, self._troubled))
            if (now := time.monotonic()) > pause_at:
                if len(self._message.services) >= _SERVICES_PER_MESSAGE or now > self._status_due:
                    await self._flush()
                writes_wait = self._summarizer.slices.controller.backlog
                await asyncio.sleep(_PAUSE_FOR_WRITES if writes_wait else _PAUSE)
                pause_at = time.monotonic() + _WORK
        first, self._listed = not self._listed, True
        await self._flush(always=first)

    def _add(self, subject: Subject, summary: Summary | None) -> None:
        namespace, name, _ = subject
        before = self._sent.pop(subject, None)
        if before and not (summary and summary.kind == before[0]):
            self._message.services.add(namespace=namespace, name=name, kind=before[0], removed=True)
        if summary:
            self._sent[subject] = summary.kind, hash(summary)
            if self._sent[subject] != before:
                self._message.services.append(messages.service_state(namespace, name, summary))

    async def _flush(self, *, always: bool = False) -> None:
        """Sends the services that have been added, and the status if it is due."""
        message, self._message = self._message, pb.WatchSummaryResponse()
        if time.monotonic() > self._status_due:
            message.status.CopyFrom(await self._status())
            self._ready = message.status.replica.ready
            self._status_due = time.monotonic() + _STATUS_PERIOD
        if always or message.services or message.HasField("status"):
            message.listed = self._listed
            await self._send(message)
