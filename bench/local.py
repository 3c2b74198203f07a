"""Starts the benchmark's importing cluster, and creates its Services concurrently."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

import yaml
from prometheus_client.parser import text_string_to_metric_families

from bench.remote import NAMESPACE
from bench.stopwatch import Stopwatch, watch_slices
from daemon.local.annotations import TARGET_SLICES
from kube.errors import ApiError
from lab.clients import objects
from lab.clients.api import Json
from lab.servers.control_plane import ControlPlane
from lab.waiting import background, together, until

T = TypeVar("T")

WRITERS = 16
_CRDS = Path(__file__).parent.parent / "helm/clustermesh-sync/crds"


class Local:
    """The importing cluster. `imported` times each address until it is in an imported slice."""

    def __init__(self, plane: ControlPlane) -> None:
        self.plane = plane
        self.service_uids: dict[str, str] = {}
        self.imported = Stopwatch()

    async def create_services(self, names: Iterable[str]) -> None:
        async def create(name: str) -> None:
            service = await self.plane.api.create(objects.global_service(NAMESPACE, name))
            self.service_uids[name] = service["metadata"]["uid"]

        await for_each(names, create)

    async def writes(self, *resources: str) -> int:
        """Counts the writes to these resources, from the apiserver's metrics.

        Unlike a watch, this includes writes that change nothing.
        """
        text = (await self.plane.client.request("GET", "/metrics")).decode()
        lines = [line for line in text.splitlines() if line.startswith("apiserver_request_total")]
        return sum(
            int(sample.value)
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.labels["resource"] in resources
            and sample.labels["verb"] not in ("GET", "LIST", "WATCH")
        )


async def for_each(items: Iterable[T], act: Callable[[T], Awaitable[None]]) -> None:
    """Calls `act` on each item, with as many concurrent calls as the daemon has workers."""
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await act(item)

    await together(*(work() for _ in range(WRITERS)))


async def _open_storage(plane: ControlPlane, crd: Json) -> None:
    """Lists a CRD's objects, as a real cluster's garbage collector has long since done.

    The apiserver opens the storage on the first request, and tells that caller to wait a second.
    """

    async def listed() -> bool:
        with suppress(ApiError):
            await plane.api.items(f"{crd['group']}/{version}", kind)
            return True
        return False

    version, kind = crd["versions"][0]["name"], crd["names"]["kind"]
    await until(listed, f"the apiserver to list {kind} objects")


@asynccontextmanager
async def local_cluster(
    directory: Path, services: Iterable[str], controllers: Sequence[str] = ()
) -> AsyncIterator[Local]:
    """Starts a cluster with the Services and the chart's CRDs, and watches its imported slices."""
    async with ControlPlane(directory, controllers=controllers) as plane:
        local = Local(plane)
        crds = [yaml.safe_load(file.read_text()) for file in _CRDS.iterdir()]
        for crd in crds:
            await plane.api.create(crd)
        await plane.api.create(objects.namespace(NAMESPACE))
        await local.create_services(services)
        await together(*(_open_storage(plane, crd["spec"]) for crd in crds))
        async with background(watch_slices(local.imported, plane.client, TARGET_SLICES)):
            await asyncio.sleep(2)  # the apiserver is still busy with its own start
            yield local
