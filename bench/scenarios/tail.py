"""Finds where the slowest hundredth of the changes spend their time, at 150 changes a second."""

import os
import re
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple
from unittest.mock import patch

import msgspec
import psutil

from bench import subjects
from bench.local import Local, local_cluster
from bench.measure import SECONDS, Rows, churn, launch, timed_change, until_all_written, until_quiet
from bench.remote import NAMESPACE, Load, Source, remotes, rotation
from bench.traced import Trace
from lab.host.process import Process
from lab.servers.daemons import PROGRAM

_RATE = 150
# Go's line for a collection: when it began, and the milliseconds of each of its three phases.
_COLLECTION = re.compile(r"^gc \d+ @([\d.]+)s \d+%: ([\d.+]+) ms clock", re.MULTILINE)

Span = tuple[float, float]


class _Change(NamedTuple):
    """When one change reached each step."""

    put: float
    arrived: float
    taken: float
    sent: float
    seen: float

    @property
    def span(self) -> Span:
        return self.put, self.seen


async def tail(directory: Path) -> Rows:
    output = directory / "trace.json"
    puts: list[tuple[Source, str, float]] = []
    async with remotes(directory, Load()) as mesh:
        with patch.dict(os.environ, GODEBUG="gctrace=1"):
            async with local_cluster(directory / "local", mesh.load.names) as local:
                daemon = subjects.daemon(local, mesh)
                daemon.argv[: len(PROGRAM)] = [sys.executable, "-m", "bench.traced", output]
                change = timed_change(local)

                async def recorded(source: Source) -> None:
                    started = time.perf_counter()
                    await change(source)
                    puts.append((source, source.addresses[-1], started))

                try:
                    await until_all_written(local, mesh.sources, launch(daemon))
                    await until_quiet(daemon, longest=30)
                    sources = rotation(mesh.sources)
                    await churn(local.imported, daemon, sources, recorded, _RATE, SECONDS)
                finally:
                    await daemon.stop()
                collections = _collections(local.plane.apiserver)
    trace = msgspec.json.decode(output.read_bytes(), type=Trace)
    return _report(_changes(local, puts, trace), trace, collections)


def _changes(local: Local, puts: list[tuple[Source, str, float]], trace: Trace) -> list[_Change]:
    """Each change's steps, slowest first. No source changes twice, so its last events are those."""
    sent = {path.rpartition("/")[2].rpartition(".")[0]: at for at, _, path in trace.requests}
    changes = []
    for source, address, put in puts:
        pair = f"{source.service}.{source.peer.name}"
        arrived = trace.arrivals[source.peer.key(NAMESPACE, source.service)]
        seen = local.imported.seen_at[address]
        changes.append(_Change(put, arrived, trace.syncs[pair], sent[pair], seen))
    return sorted(changes, key=lambda each: each.put - each.seen)


def _report(changes: list[_Change], trace: Trace, collections: list[Span]) -> Rows:
    slowest = changes[: len(changes) // 100]
    run = min(each.put for each in changes), max(each.seen for each in changes)
    during = sum(_overlap(each.span, collections) > 0 for each in slowest)
    others = Counter(
        f"{method} {path.split('/')[6]}"
        for at, method, path in trace.requests
        if "/endpointslices/" not in path and any(each.put <= at <= each.seen for each in slowest)
    )
    return {
        "The slowest 1% of changes at 150/s, on average": _steps(slowest, trace),
        "The faster half": _steps(changes[len(changes) // 2 :], trace),
        "Of the slowest, those that met a garbage collection in kube-apiserver": (
            f"{during} of {len(slowest)}; it collects "
            f"{_overlap(run, collections) / (run[1] - run[0]):.0%} of the time"
        ),
        "Our other requests meanwhile": (
            ", ".join(f"{number} {what}" for what, number in others.items()) or "none"
        ),
    }


def _steps(changes: list[_Change], trace: Trace) -> str:
    steps = {
        "etcd to our event loop": [each.arrived - each.put for each in changes],
        "decoding and the queue": [each.taken - each.arrived for each in changes],
        "planning": [each.sent - each.taken for each in changes],
        "our request to the watch's event": [each.seen - each.sent for each in changes],
        "our collector, within those": [_overlap(each.span, trace.collections) for each in changes],
    }
    return "; ".join(f"{step} {1000 * mean(seconds):.1f} ms" for step, seconds in steps.items())


def _collections(apiserver: Process) -> list[Span]:
    """When kube-apiserver collected garbage. Go counts from the start of the process."""
    since_boot = psutil.Process(apiserver.pid).create_time() - psutil.boot_time()
    started = time.perf_counter() - time.clock_gettime(time.CLOCK_BOOTTIME) + since_boot
    spans = []
    for at, phases in _COLLECTION.findall(apiserver.output()):
        began = started + float(at)
        spans.append((began, began + sum(map(float, phases.split("+"))) / 1000))
    return spans


def _overlap(span: Span, others: Sequence[Span]) -> float:
    return sum(max(0, min(span[1], end) - max(span[0], start)) for start, end in others)
