"""Reads and watches imported EndpointSlices, without using the daemon's own caches."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlencode

import aiohttp
import msgspec

from kube.errors import ApiError
from lab.clients.api import Api, Json, collection
from lab.waiting import background, until

MANAGER_LABEL = "endpointslice.kubernetes.io/managed-by"
MANAGER = "endpointslice-mesh-controller.cilium.io"
SERVICE_LABEL = "kubernetes.io/service-name"
CLUSTER_LABEL = "multicluster.kubernetes.io/source-cluster"
SLICES = ("discovery.k8s.io/v1", "EndpointSlice")

_IMPORTED = f"{MANAGER_LABEL}={MANAGER}"
_NO_DEADLINE = aiohttp.ClientTimeout(connect=10)


async def mesh_slices(
    api: Api, namespace: str = "", service: str = "", cluster: str = ""
) -> list[Json]:
    """The imported slices, sorted by name. An empty argument matches all."""
    labels = {MANAGER_LABEL: MANAGER, SERVICE_LABEL: service, CLUSTER_LABEL: cluster}
    selector = ",".join(f"{key}={value}" for key, value in labels.items() if value)
    return await api.items(*SLICES, namespace, selector)


def addresses_in(slices: Iterable[Json]) -> list[str]:
    """All addresses in the slices, sorted. Duplicates are kept, so that a test notices them."""
    return sorted(a for s in slices for e in s.get("endpoints") or () for a in e["addresses"])


@dataclass(frozen=True, slots=True)
class SliceEvent:
    """One change to an imported slice.

    `addresses` are those of all slices of this Service and cluster, after the change.
    """

    time: float  # time.monotonic() on arrival
    type: str  # ADDED, MODIFIED or DELETED; LISTED for what was there at the start
    namespace: str
    service: str
    cluster: str
    addresses: frozenset[str]
    slice: Json


class SliceWatcher:
    """Within `async with`, records each change to the imported slices of one namespace, or all.

    Given `on_event`, it calls that instead of filling `events`, for long or large runs.
    If the apiserver restarts and has lost the history, the difference is reported as events and
    `gaps` goes up: what happened in between is unknown.
    """

    def __init__(
        self, api: Api, namespace: str = "", on_event: Callable[[SliceEvent], None] | None = None
    ) -> None:
        self.events: list[SliceEvent] = []
        # An update that changes nothing makes no event, so it is not counted.
        self.writes = 0
        self.gaps = 0
        self.slices: dict[tuple[str, str], Json] = {}
        self._api = api
        self._namespace = namespace
        self._on_event = on_event or self.events.append
        self._pairs: dict[tuple[str, str, str], dict[str, frozenset[str]]] = defaultdict(dict)
        self._revision = ""
        self._following: AbstractAsyncContextManager[None]

    async def __aenter__(self) -> Self:
        await self._list(first=True)
        self._following = background(self._follow())
        await self._following.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._following.__aexit__(None, None, None)

    def history(self, service: str, cluster: str = "") -> list[frozenset[str]]:
        """The addresses of a service after each of its events, from one cluster or all."""
        latest: dict[tuple[str, str], frozenset[str]] = {}
        history = []
        for event in self.events:
            if event.service == service and cluster in ("", event.cluster):
                latest[event.namespace, event.cluster] = event.addresses
                history.append(frozenset[str]().union(*latest.values()))
        return history

    def never_lost(self, service: str, address: str, cluster: str = "") -> bool:
        """Whether the address appeared in the Service's slices, and has never left them since."""
        present = [address in addresses for addresses in self.history(service, cluster)]
        return any(present) and all(present[present.index(True) :])

    async def catch_up(self, timeout: float = 60) -> None:
        """Waits until the watch has delivered what the apiserver holds."""

        async def caught_up() -> bool:
            listed = await mesh_slices(self._api, self._namespace)
            return set(map(_version, listed)) == set(map(_version, self.slices.values()))

        await until(caught_up, "the slice watch to catch up", timeout)

    def _path(self, **query: str) -> str:
        query["labelSelector"] = _IMPORTED
        return f"{collection(*SLICES, self._namespace)}?{urlencode(query)}"

    async def _list(self, *, first: bool = False) -> None:
        async with self._api.client.open("GET", self._path(), _NO_DEADLINE) as response:
            answer = msgspec.json.decode(await response.read())
        listed = {_identity(item): item for item in answer["items"] or ()}
        old = dict(self.slices)
        changes = [("LISTED" if first else "ADDED", listed[k]) for k in listed if k not in old]
        for key, item in old.items():
            if key not in listed:
                changes.append(("DELETED", item))
            elif _version(item) != _version(listed[key]):
                changes.append(("MODIFIED", listed[key]))
        # The order of these changes is unknown, so all are applied before any is reported.
        for kind, item in changes:
            self._apply(kind, item)
        for kind, item in changes:
            self._report(kind, item)
        self._revision = answer["metadata"]["resourceVersion"]

    async def _follow(self) -> None:
        while True:
            with suppress(ApiError):
                if not self._revision:
                    await self._list()
                    self.gaps += 1
                await self._watch()
            await asyncio.sleep(0.05)

    async def _watch(self) -> None:
        path = self._path(watch="true", allowWatchBookmarks="true", resourceVersion=self._revision)
        async with self._api.client.open("GET", path, _NO_DEADLINE) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for frame in map(msgspec.json.decode, lines):
                    if frame["type"] == "ERROR":
                        self._revision = ""
                        return
                    self._revision = _version(frame["object"])
                    if frame["type"] != "BOOKMARK":
                        self._apply(frame["type"], frame["object"])
                        self._report(frame["type"], frame["object"])

    def _apply(self, kind: str, item: Json) -> None:
        _, name = key = _identity(item)
        if previous := self.slices.pop(key, None):
            del self._pairs[_pair(previous)][name]
        if kind != "DELETED":
            self.slices[key] = item
            self._pairs[_pair(item)][name] = frozenset(addresses_in([item]))

    def _report(self, kind: str, item: Json) -> None:
        now, pair = time.monotonic(), _pair(item)
        self.writes += kind != "LISTED"
        addresses = frozenset[str]().union(*self._pairs[pair].values())
        self._on_event(SliceEvent(now, kind, *pair, addresses, item))


def _identity(item: Json) -> tuple[str, str]:
    return item["metadata"]["namespace"], item["metadata"]["name"]


def _pair(item: Json) -> tuple[str, str, str]:
    metadata = item["metadata"]
    labels = metadata["labels"]
    return metadata["namespace"], labels.get(SERVICE_LABEL, ""), labels.get(CLUSTER_LABEL, "")


def _version(item: Json) -> str:
    return str(item["metadata"]["resourceVersion"])
