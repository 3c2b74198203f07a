"""Measures `clustermesh-sync top` on a terminal, with ten clusters of 5,000 services.

Ten apiservers of that size need more than a small machine, so ten addresses lead to one daemon.
The view gets what ten would send, and that daemon does the work of ten.
"""

import asyncio
import time
from contextlib import AsyncExitStack
from itertools import cycle, islice
from pathlib import Path

import msgspec
import psutil

from bench.measure import SECONDS, Churn, Rows, churn, percentile_ms, timed_change, until_quiet
from bench.progress import say
from bench.remote import NAMESPACE, Load, Source, new_addresses, rotation
from bench.subjects import synced
from bench.terminal import Terminal, on_terminal
from lab.host.ports import LOOPBACK
from lab.servers.daemons import PROGRAM
from lab.servers.relay import Relay
from lab.waiting import background

_LOAD = Load(peers=2, services=5000, backends=2)
_CLUSTERS = 10
_RATE = 20
_CHANGES = 20
# Each of these draws a whole page again. The second filters all the services.
_KEYS = (("4", "[4 Services]"), ("/7\r", "/7  "), ("\x7f", "/ filter"), ("1", "[1 Overview]"))


async def top(directory: Path) -> Rows:
    async with synced(directory, _LOAD) as (local, mesh, daemon, _), AsyncExitStack() as stack:
        port = int(daemon.debug_address.rpartition(":")[2])
        relays = [await stack.enter_async_context(Relay(port)) for _ in range(_CLUSTERS)]
        addresses = ",".join(f"{LOOPBACK}:{relay.port}" for relay in relays)
        sources = rotation(mesh.sources)

        async def writes() -> Churn:
            return await churn(local.imported, daemon, sources, timed_change(local), _RATE, SECONDS)

        await until_quiet(daemon)
        closed = await writes()
        async with on_terminal([*PROGRAM, "top", f"--debug-address={daemon.debug_address}"]):
            opened = await writes()  # this includes the view's start, when the daemon lists all

        say(f"opening the view of {_CLUSTERS} clusters")
        started = time.perf_counter()
        async with on_terminal([*PROGRAM, "top", f"--debug-address={addresses}"]) as terminal:
            await terminal.until_drawn(f"{_CLUSTERS} of {_CLUSTERS} daemons answering")
            first = time.perf_counter() - started
            keys: list[float] = []
            async with background(_keep_pressing(terminal, keys)):
                await writes()
            await terminal.press("\x7f5", "[5 Changes]")
            shown = [await _add_backend(each, terminal) for each in islice(sources, _CHANGES)]
            memory = psutil.Process(terminal.process.pid).memory_info().rss / 2**20
    keys.sort()
    title = f"`top` with {_CLUSTERS} clusters of {_LOAD.services:,} services"
    return {
        f"{title}: first frame": f"{first:.1f} s{_verdict(first, 3)}",
        f"The same: slowest of {len(keys)} keys": (
            f"{keys[-1] * 1000:.0f} ms, p50 {percentile_ms(keys, 0.5):.0f} ms"
            f"{_verdict(keys[-1], 0.1)}"
        ),
        f"The same: slowest of {_CHANGES} changes to show": (
            f"{max(shown):.2f} s{_verdict(max(shown), 2)}"
        ),
        "The same: resident memory": f"{memory:.0f} MiB",
        f"Latency at {_RATE} changes/s while `top` opens and runs": (
            f"{_latency(opened)}; without it {_latency(closed)}"
        ),
    }


async def _keep_pressing(terminal: Terminal, seconds: list[float]) -> None:
    for keys, expected in cycle(_KEYS):
        seconds.append(await terminal.press(keys, expected))
        await asyncio.sleep(0.1)


async def _add_backend(source: Source, terminal: Terminal) -> float:
    """Returns the seconds from the write to the peer's etcd until the view shows the change."""
    source.addresses += new_addresses(1)
    record = source.peer.record(NAMESPACE, source.service, source.addresses)
    terminal.forget()
    started = time.perf_counter()
    await source.put(msgspec.json.encode(record))
    await terminal.until_drawn(f"{NAMESPACE}/{source.service} has")
    return time.perf_counter() - started


def _latency(result: Churn) -> str:
    return f"p50 {result.percentile_ms(0.5):.1f} ms, p99 {result.percentile_ms(0.99):.0f} ms"


def _verdict(seconds: float, target: float) -> str:
    return f" (target {target:g} s: {'met' if seconds <= target else '**missed**'})"
