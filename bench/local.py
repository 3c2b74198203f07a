"""The local cluster, and a watch that times each address until it shows in a slice."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

import yaml
from prometheus_client.parser import text_string_to_metric_families

from bench.remote import NAMESPACE
from kube.types import Model, Object, Resource
from lab import objects
from lab.control_plane import ControlPlane
from lab.slices import MANAGER, MANAGER_LABEL
from lab.waiting import background, together, until

T = TypeVar("T")

WRITERS = 16
_CRDS = Path(__file__).parent.parent / "helm/clustermesh-sync/crds"


# Only what timing needs is decoded, since this process shares the cores with what it measures.
class _Conditions(Model, frozen=True):
    ready: bool = True


class _Endpoint(Model, frozen=True):
    addresses: tuple[str, ...]
    conditions: _Conditions = _Conditions()


class _Slice(Object, frozen=True):
    endpoints: tuple[_Endpoint, ...] | None = None


_SLICES = Resource("discovery.k8s.io/v1", "endpointslices", _Slice)


class Local:
    def __init__(self, plane: ControlPlane) -> None:
        self.plane = plane
        self.service_uids: dict[str, str] = {}
        self._expected: dict[tuple[str, bool], float] = {}
        self._latencies: list[float] = []

    def expect(self, address: str, *, ready: bool = True) -> None:
        """Starts the clock that stops when a slice shows the address in that state."""
        self._expected[address, ready] = time.perf_counter()

    async def latencies(self, timeout: float = 600) -> list[float]:
        """Waits for every expected address, and gives the seconds that each took, sorted."""
        await until(lambda: not self._expected, "every change to reach a slice", timeout)
        seen, self._latencies = self._latencies, []
        return sorted(seen)

    async def create_services(self, names: Iterable[str]) -> None:
        async def create(name: str) -> None:
            service = await self.plane.api.create(objects.global_service(NAMESPACE, name))
            self.service_uids[name] = service["metadata"]["uid"]

        await for_each(names, create)

    async def writes(self, *resources: str) -> int:
        """By the apiserver's count, which unlike a watch includes writes that change nothing."""
        text = (await self.plane.client.request("GET", "/metrics")).decode()
        lines = [line for line in text.splitlines() if line.startswith("apiserver_request_total")]
        return sum(
            int(sample.value)
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.labels["resource"] in resources
            and sample.labels["verb"] not in ("GET", "LIST", "WATCH")
        )

    async def watch(self) -> None:
        client, selector = self.plane.client, f"{MANAGER_LABEL}={MANAGER}"
        _, revision = await client.list_all(_SLICES, selector=selector)
        while True:
            async for event in client.watch(_SLICES, revision, selector=selector):
                now, revision = time.perf_counter(), event.revision
                for endpoint in (event.object and event.object.endpoints) or ():
                    seen = endpoint.addresses[0], endpoint.conditions.ready
                    if started := self._expected.pop(seen, None):
                        self._latencies.append(now - started)


async def for_each(items: Iterable[T], act: Callable[[T], Awaitable[None]]) -> None:
    """With as many writers as the daemon has workers."""
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await act(item)

    await together(*(work() for _ in range(WRITERS)))


@asynccontextmanager
async def local_cluster(directory: Path, services: Iterable[str]) -> AsyncIterator[Local]:
    """A new cluster with the Services, and with the CRDs that the chart installs."""
    async with ControlPlane(directory) as plane:
        local = Local(plane)
        for crd in _CRDS.iterdir():
            await plane.api.create(yaml.safe_load(crd.read_text()))
        await plane.api.create(objects.namespace(NAMESPACE))
        await local.create_services(services)
        async with background(local.watch()):
            await asyncio.sleep(2)  # the apiserver is still busy with its own start
            yield local
