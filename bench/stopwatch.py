"""Times each address from a change until a watch shows it."""

import asyncio
import time

from bench.progress import say
from kube.api.client import Client
from kube.types import Model, Object, Resource
from lab.waiting import background, until

_PROGRESS_PERIOD = 20
_TIMEOUT = 1800


class Stopwatch:
    def __init__(self) -> None:
        self._expected: dict[tuple[str, bool], float] = {}
        self._latencies: list[float] = []
        self.seen_at: dict[str, float] = {}

    def expect(self, address: str, *, ready: bool = True) -> None:
        """Starts the clock that stops when the address is seen in that state."""
        self._expected[address, ready] = time.perf_counter()

    def saw(self, address: str, *, ready: bool = True) -> None:
        if started := self._expected.pop((address, ready), None):
            now = self.seen_at[address] = time.perf_counter()
            self._latencies.append(now - started)

    async def latencies(self) -> list[float]:
        """Waits for every expected address, and returns the seconds that each took, sorted."""
        async with background(self._show_progress()):
            await until(lambda: not self._expected, "every change to arrive", _TIMEOUT)
        seen, self._latencies = self._latencies, []
        return sorted(seen)

    async def _show_progress(self) -> None:
        while True:
            await asyncio.sleep(_PROGRESS_PERIOD)
            say(f"{len(self._latencies):,} arrived, {len(self._expected):,} to go")


# Only what timing needs is decoded, since this process shares the cores with what it measures.
class _Conditions(Model, frozen=True):
    ready: bool = True


class _Endpoint(Model, frozen=True):
    addresses: tuple[str, ...]
    conditions: _Conditions = _Conditions()


class _Slice(Object, frozen=True):
    endpoints: tuple[_Endpoint, ...] | None = None


_SLICES = Resource("discovery.k8s.io/v1", "endpointslices", _Slice)


async def watch_slices(stopwatch: Stopwatch, client: Client, selector: str) -> None:
    """Reports to the stopwatch each endpoint of each slice that is written from now on."""
    _, revision = await client.list_all(_SLICES, selector=selector)
    while True:
        async for event in client.watch(_SLICES, revision, selector=selector):
            revision = event.revision
            for endpoint in (
                event.object.endpoints or () if isinstance(event.object, _Slice) else ()
            ):
                stopwatch.saw(endpoint.addresses[0], ready=endpoint.conditions.ready)
