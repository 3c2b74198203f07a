"""What a chaos run demands. It looks only at the apiserver and at the process, as a user could."""

import asyncio
from collections import defaultdict
from typing import NamedTuple

import psutil

from lab.slices import CLUSTER_LABEL, SERVICE_LABEL, mesh_slices
from tests.chaos.world import IMPORTED

# Allocators and connection pools keep a little of what a burst made them take.
_SPARE_MIB = 8
_SPARE_SOCKETS = 2


class LossWatch:
    """Takes a SliceWatcher's events, and reports each live backend that leaves the slices."""

    def __init__(self, site, sources, report):
        self._site = site
        self._sources = sources
        self._report = report
        self._present = defaultdict(frozenset)

    def __call__(self, event):
        pair = event.service, event.cluster
        left = self._present[pair] - event.addresses
        self._present[pair] = event.addresses
        if lost := sorted(left & set(self._sources[event.cluster].services.get(event.service, ()))):
            self._report(
                f"{self._site} lost live backends of {event.service} in {event.cluster} when "
                f"{event.slice['metadata']['name']} was {event.type.lower()}: {', '.join(lost)}"
            )


async def differences(world):
    """How the local slices differ from the sources. Duplicates and orphans are differences."""
    remote = {
        (service, source.name): source.backends(service)
        for source in world.sources.values()
        for service in source.services
        if service in IMPORTED
    }
    found = []
    for name, site in world.sites.items():
        local = defaultdict(list)
        for item in await mesh_slices(site.plane.api):
            labels = item["metadata"]["labels"]
            local[labels[SERVICE_LABEL], labels[CLUSTER_LABEL]].append(item)
        for pair in sorted({*remote, *local}):
            slices = local.get(pair)
            backends = slices and sorted(
                (address, item["ports"][0]["port"])
                for item in slices
                for endpoint in item["endpoints"] or ()
                for address in endpoint["addresses"]
            )
            if backends != remote.get(pair):
                found.append(f"{name} has {backends} for {pair}, not {remote.get(pair)}")
            elif len(slices) > 1 and not all(item["endpoints"] for item in slices):
                found.append(f"{name} has a spare empty slice for {pair}")
    return found


class Usage(NamedTuple):
    mib: float
    tasks: int
    sockets: int

    def __str__(self):
        return f"{self.mib:.1f} MiB, {self.tasks} tasks, {self.sockets} sockets"

    def exceeds(self, before):
        return (
            self.mib > before.mib + _SPARE_MIB
            or self.tasks > before.tasks
            or self.sockets > before.sockets + _SPARE_SOCKETS
        )


async def usage(daemon):
    """The least of a few readings, which leaves out requests that are under way."""
    process = psutil.Process(daemon.pid)
    readings = []
    for _ in range(5):
        tasks = int(await daemon.metric("clustermesh_sync_asyncio_tasks"))
        readings.append((process.memory_info().rss / 2**20, tasks, len(process.net_connections())))
        await asyncio.sleep(0.1)
    return Usage(*map(min, zip(*readings, strict=True)))
