"""Records Events in the background, at a limited rate."""

import asyncio
import time
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count

import structlog

from kube.api.client import MERGE_PATCH, Client, path_of
from kube.errors import ApiError, WriteRefusedError
from kube.types import Object, ObjectReference, Resource
from kube.workqueue.round_robin import RoundRobin
from kube.workqueue.urgency import current_peer

EVENTS = Resource("v1", "events", Object)

_COMPONENT = "clustermesh-sync"
_PAUSE = 0.25
# Within a window, an object gets each message at most once, and at most _BURST messages.
_WINDOW = 300.0
_BURST = 10
_MOST_WAITING = 1000  # for each peer
_MOST_OBJECTS = 4096
_LONGEST_MESSAGE = 1024

log = structlog.get_logger()


@dataclass(slots=True, eq=False)
class _Series:
    """One message about one object, which is one Event with a rising count."""

    about: ObjectReference
    type: str
    reason: str
    message: str
    accepted_at: float = 0
    times: int = 0
    event: str = ""  # its name, once it exists


class Recorder:
    """Writes Events at a low rate. One that is over a limit, or cannot be written, is dropped.

    Peers take turns. An Event counts for the given `peer`, or else for the peer of the running
    work.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._history: OrderedDict[str, list[_Series]] = OrderedDict()  # by UID, the stalest first
        self._waiting: RoundRobin[tuple[_Series, str]] | None = None
        self._wakeup = asyncio.Event()
        self._serials = count(time.time_ns())
        self._failure: int | None = None

    def warn(
        self, obj: Object, reason: str, message: str, api_version: str = "v1", peer: str = ""
    ) -> None:
        """Queues a Warning about the object, if `run` is running."""
        self._queue("Warning", obj, reason, message, api_version, peer)

    def note(
        self, obj: Object, reason: str, message: str, api_version: str = "v1", peer: str = ""
    ) -> None:
        """Queues a Normal Event about the object, if `run` is running."""
        self._queue("Normal", obj, reason, message, api_version, peer)

    def _queue(
        self, type_: str, obj: Object, reason: str, message: str, api_version: str, peer: str
    ) -> None:
        peer = peer or current_peer.get()
        if self._waiting is None or self._waiting.count(peer) >= _MOST_WAITING:
            return
        meta, now = obj.metadata, time.monotonic()
        message = message[:_LONGEST_MESSAGE]
        history = self._history[meta.uid] = self._history.pop(meta.uid, [])
        if len(self._history) > _MOST_OBJECTS:
            self._history.popitem(last=False)
        series = next((s for s in history if (s.reason, s.message) == (reason, message)), None)
        if series or len(history) == _BURST:
            displaced = series or history[0]
            if now < displaced.accepted_at + _WINDOW:
                return
            history.remove(displaced)
        about = ObjectReference(
            api_version, type(obj).__name__, meta.namespace, meta.name, meta.uid
        )
        series = series or _Series(about, type_, reason, message)
        series.accepted_at = now
        series.times += 1
        history.append(series)
        self._waiting.put((series, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")), (peer,))
        self._wakeup.set()

    async def run(self) -> None:
        """Writes Events until cancelled. Those still queued then are dropped."""
        waiting = self._waiting = RoundRobin[tuple[_Series, str]]()
        try:
            while True:
                while not waiting:
                    self._wakeup.clear()
                    await self._wakeup.wait()
                (series, at), _ = waiting.pop()
                try:
                    await self._write(series, at)
                except ApiError as error:
                    self._report(error)
                await asyncio.sleep(_PAUSE)
        finally:
            self._waiting = None

    async def _write(self, series: _Series, at: str) -> None:
        namespace = series.about.namespace or "default"
        latest = {"count": series.times, "lastTimestamp": at}
        if series.event:
            path = path_of(EVENTS, namespace, series.event)
            try:
                await self._client.request("PATCH", path, latest, content_type=MERGE_PATCH)
            except ApiError as error:
                if error.code != 404:  # the apiserver keeps an Event for an hour
                    raise
            else:
                return
        name = f"{series.about.name[:200].rstrip('.-')}.{next(self._serials):x}"
        event = {
            "metadata": {"name": name},
            "involvedObject": series.about,
            "type": series.type,
            "reason": series.reason,
            "message": series.message,
            "source": {"component": _COMPONENT},
            "reportingComponent": _COMPONENT,
            "firstTimestamp": at,
        }
        await self._client.request("POST", path_of(EVENTS, namespace), event | latest)
        series.event = name

    def _report(self, error: ApiError) -> None:
        expected = isinstance(error, WriteRefusedError) or "NamespaceTerminating" in error.causes
        if not expected and error.code != self._failure:
            self._failure = error.code
            log.warning("cannot record Events", error=str(error))
