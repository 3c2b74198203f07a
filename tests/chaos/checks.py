"""What a chaos run demands. It looks only at the apiserver and at the process, as a user could."""

import asyncio
from collections import defaultdict
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import psutil

from lab.clients.slices import CLUSTER_LABEL, SERVICE_LABEL, mesh_slices
from tests.chaos.cilium import wrongly_balanced
from tests.chaos.exports import wrong_imports
from tests.chaos.source import NAMESPACE
from tests.chaos.world import IMPORTED, MINIMUM, TIERED
from tests.support.steering import states_in

# Allocators keep a little of what a burst made them take.
_SPARE_MIB = 5


class LossWatch:
    """Takes a SliceWatcher's events, and reports each live backend that leaves the slices.

    Only a block may take one. It also reports any address that the peer's policy forbids.
    """

    def __init__(self, name, site, report):
        self._name = name
        self._site = site
        self._report = report
        self._present = defaultdict(frozenset)

    def __call__(self, event):
        pair = event.service, event.cluster
        left = self._present[pair] - event.addresses
        self._present[pair] = event.addresses
        source = self._site.sources[event.cluster]
        if forbidden := sorted(event.addresses & source.forbidden):
            self._report(f"{self._name} has forbidden addresses: {', '.join(forbidden)}")
        revision = int(event.slice["metadata"]["resourceVersion"])
        lost = sorted(left & set(source.services.get(event.service, ())))
        if lost and revision > self._site.blocked_until[event.cluster]:
            self._report(
                f"{self._name} lost live backends of {event.service} in {event.cluster} when "
                f"{event.slice['metadata']['name']} was {event.type.lower()}: {', '.join(lost)}"
            )


async def differences(world):
    """How slices and imports differ from the sources. Duplicates and orphans are differences."""
    remote = {
        (service, source.name): source.permitted(service)
        for source in world.sources.values()
        for service in source.services
        if service in IMPORTED
    }
    found = []
    for name, site in world.sites.items():
        local = defaultdict(list)
        for item in await mesh_slices(site.plane.api, NAMESPACE):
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
        for service in IMPORTED:
            found += _wrongly_steered(name, service, local)
        exports = [source.exports for source in world.sources.values() if source.exports]
        found += await wrong_imports(name, site.plane.api, exports)
        found += await wrongly_balanced(name, site)
    return found


def _wrongly_steered(site, service, slices):
    """No peer is drained or stale by now, so only tiers may make reserves, and not too many."""
    states = states_in(
        item for (name, _), items in slices.items() if name == service for item in items
    )
    ready = list(states.values()).count("ready")
    if ready < (min(len(states), MINIMUM) if service in TIERED else len(states)):
        return [f"{site} has {ready} of the {len(states)} endpoints of {service} ready"]
    return [f"{site} has {a} of {service} stopped" for a, s in states.items() if s == "stopped"]


async def needlessly_serving(site, peer):
    """The Services in which an unreachable peer's endpoints serve while another's are ready."""
    own, others = defaultdict(set), defaultdict(set)
    for item in await mesh_slices(site.plane.api, NAMESPACE):
        labels = item["metadata"]["labels"]
        states = own if labels[CLUSTER_LABEL] == peer else others
        states[labels[SERVICE_LABEL]].update(states_in([item]).values())
    return [name for name in own if own[name] & {"ready", "reserve"} and "ready" in others[name]]


class Usage(NamedTuple):
    """Sockets to the apiserver are pooled. Counted with the rest, they could hide a leak."""

    mib: float
    tasks: int
    apiserver_sockets: int
    other_sockets: int

    def __str__(self):
        return (
            f"{self.mib:.1f} MiB, {self.tasks} tasks, "
            f"{self.apiserver_sockets} sockets to the apiserver and {self.other_sockets} others"
        )

    def exceeds(self, before):
        limits = before._replace(mib=before.mib + _SPARE_MIB)
        return any(used > limit for used, limit in zip(self, limits, strict=True))


async def usage(replica):
    """The median of a few readings, which leaves out requests that are under way."""
    process = psutil.Process(replica.daemon.pid)
    readings = []
    for _ in range(5):
        tasks = int(await replica.daemon.metric("clustermesh_sync_asyncio_tasks"))
        # By descriptor, since a socket that was reset is in none of the kernel's tables.
        sockets = sum(fd.is_socket() for fd in Path(f"/proc/{process.pid}/fd").iterdir())
        port = replica.links["apiserver"].port
        pooled = sum(each.raddr[1:] == (port,) for each in process.net_connections())
        readings.append((process.memory_info().rss / 2**20, tasks, pooled, sockets - pooled))
        await asyncio.sleep(0.1)
    return Usage(*(median_low(column) for column in zip(*readings, strict=True)))
