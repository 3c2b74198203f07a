"""`python -m bench.traced FILE ARGUMENTS`: the daemon, with a record of when each step ran.

The record is written to FILE when the daemon ends. Its clock is shared by all processes.
"""

import gc
import sys
from collections.abc import Iterable
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest.mock import patch

import msgspec

from clustermesh.etcd import Event, Inbox
from daemon.cli import main
from daemon.features.slices.controller import SliceController
from daemon.imports.pairs import Pair
from kube.api.transport import Transport


class Trace(msgspec.Struct):
    arrivals: dict[str, float] = {}  # by etcd key, when its last event reached the event loop
    syncs: dict[str, float] = {}  # by "service.cluster", when a worker last took it
    requests: list[tuple[float, str, str]] = []  # when each began, its method and its path
    collections: list[tuple[float, float]] = []  # when each of Python's began and ended


def _run(output: Path) -> None:
    trace = Trace()
    deliver, reconcile, request = Inbox.deliver, SliceController._reconcile, Transport.request

    def timed_deliver(self: Inbox, events: Iterable[Event]) -> None:
        events = list(events)
        trace.arrivals.update((each.kv.key.decode(), perf_counter()) for each in events)
        deliver(self, events)

    def timed_reconcile(self: SliceController, pair: Pair) -> Any:
        trace.syncs[f"{pair.service}.{pair.cluster}"] = perf_counter()
        return reconcile(self, pair)

    def timed_request(self: Transport, method: str, path: str, *body: Any, **more: Any) -> Any:
        trace.requests.append((perf_counter(), method, path))
        return request(self, method, path, *body, **more)

    def timed_collection(phase: str, _: object) -> None:
        began = perf_counter() if phase == "start" else trace.collections.pop()[0]
        trace.collections.append((began, perf_counter()))

    gc.callbacks.append(timed_collection)
    try:
        with (
            patch.object(Inbox, "deliver", timed_deliver),
            patch.object(SliceController, "_reconcile", timed_reconcile),
            patch.object(Transport, "request", timed_request),
        ):
            main()
    finally:
        output.write_bytes(msgspec.json.encode(trace))


if __name__ == "__main__":
    _run(Path(sys.argv.pop(1)))
