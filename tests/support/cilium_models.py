"""Two models of what Cilium makes of Services and slices, and a watcher to apply them with.

    async with CiliumWatcher(api, "shop") as watcher:
        ...
        await watcher.catch_up()
    assert all(moment.exported("cart") <= local for moment in watcher.moments)

Cilium cannot run in these tests. The rules are those measured with real agents.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp
import msgspec

from kube.errors import ApiError
from lab.clients.api import collection
from lab.clients.slices import MANAGER, MANAGER_LABEL, SERVICE_LABEL, SLICES
from lab.waiting import background, together, until

# Each annotation's two spellings. The first wins.
GLOBAL_KEYS = ("service.cilium.io/global", "io.cilium/global-service")
SHARED_KEYS = ("service.cilium.io/shared", "io.cilium/shared-service")
PROXY_NAME = "service.kubernetes.io/service-proxy-name"


def is_global(service):
    return _flag(service, GLOBAL_KEYS, default=False)


def exported(service, slices):
    """The addresses that clustermesh-apiserver publishes for the Service, all as active."""
    shared = is_global(service) and _flag(service, SHARED_KEYS, default=True)
    if not shared or PROXY_NAME in service["metadata"].get("labels", {}):
        return set()
    endpoints = _endpoints(service, slices, with_mesh_slices=False)
    return {address for address, ready, serving, _ in endpoints if ready or serving}


def balanced(service, slices, published=(), *, regressed=False):
    """The addresses to which Cilium's agent sends the Service's new connections.

    `published` are those in the peers' records of the Service's name. A `regressed` agent also
    reads the mesh manager's slices, which a filtering one leaves out.
    """
    endpoints = list(_endpoints(service, slices, with_mesh_slices=regressed))
    active = {address for address, ready, _, _ in endpoints if ready}
    if is_global(service):
        active.update(published)
    return active or {address for address, _, serving, ending in endpoints if serving and ending}


def _flag(service, keys, *, default):
    annotations = service["metadata"].get("annotations", {})
    return next((annotations[key].lower() == "true" for key in keys if key in annotations), default)


def _endpoints(service, slices, *, with_mesh_slices):
    """Yields each of the Service's addresses, and whether it is ready, serving and terminating."""
    for each in slices:
        labels = each["metadata"].get("labels", {})
        if labels.get(SERVICE_LABEL) != service["metadata"]["name"]:
            continue
        if with_mesh_slices or labels.get(MANAGER_LABEL) != MANAGER:
            for endpoint in each.get("endpoints") or ():
                conditions = endpoint.get("conditions", {})
                ready = conditions.get("ready", True)
                serving, terminating = (
                    conditions.get("serving", ready),
                    conditions.get("terminating"),
                )
                yield endpoint["addresses"][0], ready, serving, terminating


class Moment(NamedTuple):
    """A namespace's Services and slices, by name, as they were after one write."""

    services: dict
    slices: dict
    revision: int = 0
    time: float = 0  # time.monotonic() when the write's event arrived

    def exported(self, name):
        service = self.services.get(name)
        return exported(service, self.slices.values()) if service else set()

    def balanced(self, name, published=(), *, regressed=False):
        if service := self.services.get(name):
            return balanced(service, self.slices.values(), published, regressed=regressed)
        return set()

    def holder(self, address):
        """The name of the Service that has this cluster IP; None if none has."""
        services = self.services.items()
        return next((n for n, s in services if address in s["spec"].get("clusterIPs", ())), None)


@dataclass
class _Stream:
    """The watch of one kind. A state is its objects by name, or None while they are unknown."""

    path: str
    received: dict | None = None
    applied: dict | None = None
    waiting: deque = field(default_factory=deque)  # of revision, arrival time and state
    complete_to: int = 0  # every event up to this revision has arrived


class CiliumWatcher:
    """Within `async with`, records a `Moment` for each write of a namespace's Services and slices.

    The two kinds have a watch each, and either may lag. So an event waits until the other watch
    has passed its resourceVersion, and `catch_up` releases the last ones. There is no moment for
    a time whose history the apiserver has lost. Given `on_moment`, it calls that instead of
    filling `moments`.
    """

    def __init__(self, api, namespace, on_moment=None):
        self.moments = []
        self._api = api
        self._on_moment = on_moment or self.moments.append
        self._streams = [
            _Stream(collection(*kind, namespace)) for kind in (("v1", "Service"), SLICES)
        ]
        self._released = 0

    async def __aenter__(self):
        revisions = [await self._list(stream) for stream in self._streams]
        self._following = background(together(*map(self._follow, self._streams, revisions)))
        await self._following.__aenter__()
        return self

    async def __aexit__(self, *_):
        await self._following.__aexit__(None, None, None)

    async def catch_up(self):
        """Waits until there is a moment for every write so far."""
        _, now = await self._read(self._streams[0])

        async def is_complete(stream):
            objects, revision = await self._read(stream)
            if stream.received is not None and _versions(objects) == _versions(stream.received):
                stream.complete_to = max(stream.complete_to, revision)
            return stream.complete_to >= now

        for stream in self._streams:
            await until(lambda s=stream: is_complete(s), "a watch to catch up")
        self._release()

    async def _read(self, stream):
        listing = await self._api.request("GET", stream.path)
        return {each["metadata"]["name"]: each for each in listing["items"] or ()}, _version(
            listing
        )

    async def _list(self, stream):
        objects, revision = await self._read(stream)
        self._receive(stream, revision, objects)
        return revision

    async def _follow(self, stream, revision):
        while True:
            with suppress(ApiError):  # The apiserver may be down on purpose.
                if stream.received is None:
                    revision = await self._list(stream)
                path = f"{stream.path}?watch=true&resourceVersion={revision}"
                timeout = aiohttp.ClientTimeout(connect=10)
                async with self._api.client.open("GET", path, timeout) as response:
                    async for line in response.content:
                        event = msgspec.json.decode(line)
                        if event["type"] == "ERROR":
                            self._receive(stream, stream.complete_to, None)
                            break
                        revision, name = (
                            _version(event["object"]),
                            event["object"]["metadata"]["name"],
                        )
                        objects = stream.received | {name: event["object"]}
                        if event["type"] == "DELETED":
                            del objects[name]
                        self._receive(stream, revision, objects)
            await asyncio.sleep(0.05)

    def _receive(self, stream, revision, objects):
        stream.received, stream.complete_to = objects, max(stream.complete_to, revision)
        stream.waiting.append((revision, time.monotonic(), objects))
        self._release()

    def _release(self):
        complete_to = min(stream.complete_to for stream in self._streams)
        while due := [s for s in self._streams if s.waiting and s.waiting[0][0] <= complete_to]:
            stream = min(due, key=lambda each: each.waiting[0][0])
            revision, arrival, stream.applied = stream.waiting.popleft()
            states = [each.applied for each in self._streams]
            # An event is late if `catch_up` listed just after its object had come and gone.
            if revision >= self._released and None not in states:
                self._on_moment(Moment(*states, revision, arrival))
            self._released = max(self._released, revision)


def _version(obj):
    return int(obj["metadata"]["resourceVersion"])


def _versions(objects):
    return set(map(_version, objects.values()))
