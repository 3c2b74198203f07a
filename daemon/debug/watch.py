"""The Watch call, which streams changes to peers, records and slices to a client.

Its listeners only queue what changed; events are built when they are sent.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any

import grpc
import structlog

from clustermesh.formats.records import Name
from clustermesh.read.store.decoding import read
from clustermesh.read.store.entry import Entry
from daemon.debug import messages
from daemon.debug.selection import RequestError, Selection
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.explain.replica import Replica
from daemon.features.slices.controller import SliceController, SyncOutcome
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.imports.reasons.source import rejection_of
from kube.mcs import derived_name, is_derived_name
from kube.reconciler import Verb
from kube.workqueue.urgency import Urgency

# A client is dropped for its lag, since a long backlog is normal just after a peer is listed.
_MAX_LAG = 10.0
_MAX_BACKLOG = 200_000
_BATCH_SECONDS = 0.002
_NAME_TIMEOUT = 1.0

_Subject = str | Pair | SyncOutcome  # a cluster, a record, or a sync

log = structlog.get_logger()


async def watch(
    selection: Selection,
    replica: Replica,
    peers: Peers,
    slices: SliceController,
    send: Callable[[pb.WatchResponse], Awaitable[None]],
) -> None:
    """Streams events until cancelled. Raises RequestError if the reader is too slow."""
    subscription = _Subscription(peers, selection)
    subscriptions: tuple[tuple[list[Any], object], ...] = (
        (peers.cluster_listeners, subscription.cluster_changed),
        (peers.record_listeners, subscription.record_changed),
        (peers.export_listeners, subscription.export_changed),
        (slices.listeners, subscription.synced),
    )
    try:
        with ExitStack() as stack:
            for listeners, listener in subscriptions:
                listeners.append(listener)
                stack.callback(listeners.remove, listener)
            events, since = await subscription.start(), time.monotonic()
            while True:
                async with asyncio.timeout(since + _MAX_LAG - time.monotonic()):
                    await send(pb.WatchResponse(replica=messages.replica(replica), events=events))
                events, since = await subscription.take()
    except TimeoutError:
        subscription.backlog.clear()
        log.warning("dropped a slow reader of the debug API's Watch")
        message = "the reader fell too far behind and was dropped: read faster, or set a filter"
        raise RequestError(grpc.StatusCode.RESOURCE_EXHAUSTED, message) from None


class _Subscription:
    """The changes that have not been sent to one client yet."""

    def __init__(self, peers: Peers, selection: Selection) -> None:
        self.backlog: deque[tuple[float, _Subject]] = deque(maxlen=_MAX_BACKLOG)
        self._peers = peers
        self._selection = selection
        self._arrived = asyncio.Event()
        self._overflowed = False
        self._waiting: set[Pair] = set()  # already in the backlog, so not added again
        self._nameless: dict[Pair, asyncio.TimerHandle] = {}
        # What the client was last sent, so that it is sent only the difference.
        self._states: dict[str, tuple[str, str]] = {}
        self._records: dict[Pair, list[Entry]] = {}
        self._rejections: dict[Pair, str] = {}

    def cluster_changed(self, cluster: str) -> None:
        if self._selection.cluster in ("", cluster):
            self._enqueue(cluster)

    def record_changed(self, cluster: str, name: Name, _: Urgency) -> None:
        pair, selection = Pair(*name, cluster), self._selection
        if pair in self._waiting or not selection.matches_record(cluster, name):
            return
        self._waiting.add(pair)
        # A new export's backends are published just before the record that has its name.
        nameless = is_derived_name(name[1]) and not selection.import_of(name)
        if nameless and cluster in self._peers.export_views:
            loop = asyncio.get_running_loop()
            self._nameless[pair] = loop.call_later(_NAME_TIMEOUT, self._release, pair)
        else:
            self._enqueue(pair)

    def export_changed(self, cluster: str, name: Name, _: Urgency) -> None:
        self._release(Pair(name[0], derived_name(*name), cluster))

    def _release(self, pair: Pair) -> None:
        """Queues a record that has waited for its import's name."""
        if timer := self._nameless.pop(pair, None):
            timer.cancel()
            self._enqueue(pair)

    def synced(self, outcome: SyncOutcome) -> None:
        if (outcome.writes or outcome.error) and self._selection.matches(outcome.pair):
            self._enqueue(outcome)

    def _enqueue(self, subject: _Subject) -> None:
        self._overflowed |= len(self.backlog) == _MAX_BACKLOG
        self.backlog.append((time.monotonic(), subject))
        self._arrived.set()

    async def start(self) -> list[pb.Event]:
        """Remembers the current records, and returns an event with each peer's state."""
        async for pair in self._selection.pairs():
            record = self._selection.local.target(pair.name).record
            if entries := messages.entries_of(self._peers, pair.cluster, record):
                self._records[Pair(*record, pair.cluster)] = entries
        now = time.monotonic()
        events = [await self._event(now, view.name) for view in self._selection.views()]
        return [event for event in events if event]

    async def take(self) -> tuple[list[pb.Event], float]:
        """The next events, and when the first happened. Raises TimeoutError if some were lost."""
        events: list[pb.Event] = []
        while not events:
            await self._arrived.wait()
            await asyncio.sleep(0)
            since, stop_at = self.backlog[0][0], time.monotonic() + _BATCH_SECONDS
            if self._overflowed:
                raise TimeoutError
            while self.backlog and time.monotonic() < stop_at:
                if event := await self._event(*self.backlog.popleft()):
                    events.append(event)
            if not self.backlog:
                self._arrived.clear()
        return events, since

    async def _event(self, at: float, subject: _Subject) -> pb.Event | None:
        """The event for one backlog entry; None if nothing that the client sees has changed."""
        if isinstance(subject, str):
            event = pb.Event(cluster=subject, cluster_state=self._cluster_event(subject))
        else:
            pair = subject if isinstance(subject, Pair) else subject.pair
            event = pb.Event(
                cluster=pair.cluster,
                namespace=pair.namespace,
                name=pair.service,
                import_name=self._selection.import_name(pair.name),
                record=await self._record_event(subject) if isinstance(subject, Pair) else None,
                write=_write_event(subject) if isinstance(subject, SyncOutcome) else None,
            )
        event.time.CopyFrom(messages.timestamp(at))
        return event if event.HasField("kind") else None

    def _cluster_event(self, cluster: str) -> pb.ClusterEvent | None:
        view = self._peers.views.get(cluster)
        if view is None:
            self._records = {k: v for k, v in self._records.items() if k.cluster != cluster}
            return pb.ClusterEvent(state="removed") if self._states.pop(cluster, None) else None
        state = view.state, view.problem.cause if view.problem else ""
        if self._states.get(cluster) == state:
            return None
        self._states[cluster] = state
        return pb.ClusterEvent(state=view.state, problem=messages.problem(view))

    async def _record_event(self, pair: Pair) -> pb.RecordEvent | None:
        self._waiting.discard(pair)
        view = self._peers.views.get(pair.cluster)
        rejection = rejection_of(view.table, pair.name) if view else None
        sent = self._records.pop(pair, [])
        entries = messages.entries_of(self._peers, pair.cluster, pair.name)
        if view and pair.name in view.table.rejected:
            entries = sent  # over the limit, so its slices stay as they were
        was_refused, refused = self._rejections.pop(pair, ""), rejection.reason if rejection else ""
        if entries:
            self._records[pair] = entries
        if refused:
            self._rejections[pair] = refused
        if (sent, was_refused) == (entries, refused):
            return None
        old, new = await read(sent), await read(entries)
        if (old, was_refused) == (new, refused):
            return None
        before, after = ({b.address: b for b in r.backends} if r else {} for r in (old, new))
        return pb.RecordEvent(
            added=[address for address in after if address not in before],
            removed=[address for address in before if address not in after],
            changed=[address for address, now in after.items() if before.get(address, now) != now],
            backends=len(after),
            deleted=not (new or refused),
            shared=bool(new and new.shared),
            rejection=refused,
        )


def _write_event(outcome: SyncOutcome) -> pb.WriteEvent:
    added = {address for write in outcome.writes for address in write.added}
    removed = {address for write in outcome.writes for address in write.removed}
    verbs = Counter(write.verb for write in outcome.writes)
    return pb.WriteEvent(
        added=sorted(added - removed),
        removed=sorted(removed - added),
        created_slices=verbs[Verb.CREATE],
        updated_slices=verbs[Verb.UPDATE],
        deleted_slices=verbs[Verb.DELETE],
        error=str(outcome.error or ""),
        delay_seconds=outcome.delay,
    )
