"""The measurements that the scenarios are made of."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import psutil

from bench.local import Local
from bench.progress import say
from bench.remote import Source
from bench.stopwatch import Stopwatch
from lab.host.process import Process
from lab.waiting import task_group

SECONDS = 20  # the length of each timed run

BackendChange = Callable[[Source], Awaitable[None]]
Rows = dict[str, str]  # report rows: what was measured, and the result


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


async def cores_used(process: Process, seconds: float) -> float:
    say(f"no changes for {seconds:g} s")
    before = cpu_seconds(process.pid)
    await asyncio.sleep(seconds)
    return (cpu_seconds(process.pid) - before) / seconds


def resident_mib(process: Process) -> float:
    return psutil.Process(process.pid).memory_info().rss / 2**20


def timed_change(local: Local, then: BackendChange | None = None) -> BackendChange:
    """A function that replaces one backend in etcd, starts its clock, and then calls `then`."""

    async def change(source: Source) -> None:
        address, record = source.replace_backend()
        local.imported.expect(address)
        await source.put(record)
        if then:
            await then(source)

    return change


class Start(NamedTuple):
    """The seconds from a start until the first slice, and the last slice, was written."""

    first: float
    last: float


async def until_all_written(local: Local, sources: list[Source], start: Awaitable[object]) -> Start:
    """Awaits `start`, and measures the time until every source has a slice."""
    say(f"writing {len(sources):,} slices")
    for source in sources:
        local.imported.expect(source.addresses[0])
    await start
    latencies = await local.imported.latencies()
    return Start(latencies[0], latencies[-1])


async def launch(process: Process) -> None:
    process.start()


def percentile_ms(ascending: list[float], share: float) -> float:
    return 1000 * ascending[int(share * (len(ascending) - 1))]


@dataclass(frozen=True)
class Churn:
    """The result of one run of changes at a fixed rate."""

    latencies: list[float]
    cpu_ms: float  # the measured process's CPU time for each change
    own_cpu_ms: float  # the same for the benchmark's process
    rate: float  # the changes a second that were really made

    def percentile_ms(self, share: float) -> float:
        return percentile_ms(self.latencies, share)


async def churn(
    stopwatch: Stopwatch,
    subject: Process | None,
    sources: Iterator[Source],
    change: BackendChange,
    rate: float,
    seconds: float,
) -> Churn:
    """Makes `rate` changes a second, even if earlier ones are slow. Measures latency and CPU."""

    async def make(source: Source) -> None:
        await change(source)

    say(f"{rate:g} changes/s for {seconds:g} s")
    total = round(rate * seconds)
    cpu = cpu_seconds(subject.pid) if subject else 0
    started, own_cpu = time.perf_counter(), time.process_time()
    async with task_group() as group:
        for number, source in enumerate(islice(sources, total), 1):
            group.create_task(make(source))
            await asyncio.sleep(started + number / rate - time.perf_counter())
    elapsed = time.perf_counter() - started
    latencies = await stopwatch.latencies()
    cpu = cpu_seconds(subject.pid) - cpu if subject else 0
    own_cpu = time.process_time() - own_cpu
    return Churn(latencies, 1000 * cpu / total, 1000 * own_cpu / total, total / elapsed)


async def until_quiet(process: Process, longest: float = 180) -> None:
    """Waits until the process is idle, so that its earlier work is not in the next figure."""
    say(f"waiting up to {longest:g} s for {process.name} to rest")
    deadline = time.monotonic() + longest
    while time.monotonic() < deadline:
        before = cpu_seconds(process.pid)
        await asyncio.sleep(3)
        if cpu_seconds(process.pid) - before < 0.06:
            return
