"""Keeps each peer's verdict and probe addresses in a ConfigMap, for the other replicas."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from daemon.features.probes.targets import Listed
from daemon.features.probes.verdict import Doubt
from daemon.imports.health import Reach
from daemon.runtime.caches import Caches
from daemon.runtime.controller import Controller
from daemon.runtime.feature import READ, Permission
from daemon.runtime.leftovers import Leftover, of_object
from kube.api.client import Client
from kube.errors import ApiError
from kube.types import Object, ObjectMeta, Resource


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}


CONFIG_MAPS = Resource("v1", "configmaps", ConfigMap)
# The label of a ConfigMap that the daemon has created, because no chart had.
_MADE_BY_US = {"app.kubernetes.io/managed-by": "clustermesh-sync"}


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is stored of one peer, as JSON under its name."""

    verdict: Reach
    addresses: tuple[str, ...] = ()
    cilium: bool = False
    since: float | None = None
    outdated: bool = False
    doubt: Doubt | None = None

    @property
    def listed(self) -> Listed:
        return Listed(self.addresses, self.cilium)


def entries_in(stored: ConfigMap) -> dict[str, Entry]:
    """The entries that can be read."""
    found = {}
    for cluster, text in stored.data.items():
        with suppress(msgspec.DecodeError):
            found[cluster] = msgspec.json.decode(text, type=Entry)
    return found


class Memory:
    """The stored entries. The process is not ready until they are read, or found to be forbidden.

    The leader's `controller` writes what `wanted` returns, after each `save`.
    """

    def __init__(self, caches: Caches, namespace: str, name: str) -> None:
        self.cache = caches.get(
            CONFIG_MAPS,
            namespace=namespace,
            name=name,
            required=True,
            if_unavailable=lambda _: None,
        )
        self.permission = Permission("", "configmaps", (*READ, "patch"), name, namespace)
        self.wanted: Callable[[], Mapping[str, Entry]] = self.entries
        self.controller = Controller[str]("probes", self._write, lambda: [name], batch_period=0.2)
        self.controller.watch(self.cache, lambda _: [name])
        self._meta = ObjectMeta(name, namespace, labels=_MADE_BY_US)

    @property
    def config_map(self) -> ConfigMap:
        """The stored ConfigMap, or else an empty one."""
        return self.cache.get(self._meta.namespace, self._meta.name) or ConfigMap(self._meta)

    def entries(self) -> dict[str, Entry]:
        return entries_in(self.config_map)

    def save(self) -> None:
        self.controller.add(self._meta.name)

    async def _write(self, _: str) -> None:
        old = self.config_map
        data = {name: msgspec.json.encode(each).decode() for name, each in self.wanted().items()}
        if data == old.data or self.cache.denied:
            return
        new = replace(old, data=data)
        await (self.cache.patch(old, new) if old.metadata.uid else self.cache.create(new))


async def leftovers(
    client: Client, namespace: str | None, name: str, cluster: str | None
) -> list[Leftover]:
    """The ConfigMap, or its entries if a chart made it. The leader removes a departed peer's."""
    if cluster:
        return []
    for scope in [namespace] if namespace else ["", client.credentials.namespace]:
        try:
            found, _ = await client.list_all(CONFIG_MAPS, scope, fields=f"metadata.name={name}")
        except ApiError as error:
            if error.code != 403:
                raise
        else:
            return [each for stored in found for each in _leftovers_in(client, stored)]
    return []


def _leftovers_in(client: Client, stored: ConfigMap) -> list[Leftover]:
    whole = of_object(client, CONFIG_MAPS, stored, detail=f"verdicts: {len(stored.data)}")
    if _MADE_BY_US.items() <= stored.metadata.labels.items():
        return [whole]
    return [whole._replace(remove=partial(_empty, client, stored))] if stored.data else []


async def _empty(client: Client, stored: ConfigMap) -> None:
    await client.patch(CONFIG_MAPS, stored, replace(stored, data={}))
