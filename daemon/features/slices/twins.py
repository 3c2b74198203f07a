"""Writes an import's slices as two sets, in a cluster that has Envoy Gateway or Istio.

A slice of an import normally has two labels: its Service's name, and its import's. Envoy Gateway
files such a slice under the Service alone, and Istio ignores it. So beside either of them, the
slice keeps the first label, and a copy of it, its twin, has the second.

DNS reads the import's label. A slice therefore loses it only once its twin exists, and a twin is
deleted only once its slice has the label back.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence

import structlog
from msgspec.structs import replace

from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair, pair_of
from daemon.local.annotations import IMPORT, TWIN_LABEL
from daemon.local.services import LocalServices
from daemon.local.targets import Kind, is_staged
from daemon.runtime.caches import Caches
from kube.apply import SliceWriter
from kube.cache.store import Name, Origin
from kube.errors import ApiError
from kube.listeners import Listeners
from kube.mcs import IMPORT_NAME_LABEL
from kube.ownership import with_ours
from kube.reconciler import Plan, Write
from kube.reconciler.plan import SliceChange, order
from kube.reconciler.template import TRIGGER_TIME_ANNOTATION
from kube.types import ENDPOINT_SLICES, SERVICE_NAME_LABEL, EndpointSlice, ObjectMeta

_READERS_GROUPS = ("gateway.envoyproxy.io", "networking.istio.io")
_POLL_PERIOD = 10.0
_ORIGINAL = "clustermesh-sync.dev/twin-of"

log = structlog.get_logger()


class Twins:
    """The twins of each pair's slices. Nothing is watched or polled until an import exists.

    `listeners` are called when twins become needed, or stop being needed.
    """

    def __init__(
        self, caches: Caches, local: LocalServices, imports: Imports, *, dry_run: bool
    ) -> None:
        self.cache = caches.get(ENDPOINT_SLICES, TWIN_LABEL, on_demand=True)
        self.listeners: Listeners[[]] = Listeners()
        self._needed: bool | None = None  # None until the apiserver has said
        self._client, self._local, self._slices = caches.client, local, imports.slices
        self._is_local = imports.is_local
        self._twins = self.cache.index(pair_of)
        self._writer = SliceWriter(self.cache, self._twins, dry_run=dry_run)
        local.listeners.append(self._service_changed)

    async def run(self) -> None:
        """Keeps polling whether the CRDs of Envoy Gateway or Istio are served."""
        await self.cache.wanted.wait()
        while True:
            try:
                served = [g for g in _READERS_GROUPS if await self._client.serves_group(g)]
            except ApiError as error:
                log.debug("cannot tell whether Envoy Gateway or Istio is here", error=str(error))
            else:
                before, self._needed = self._needed, bool(served)
                if before != self._needed:
                    log.debug("checked for Envoy Gateway and Istio", found=served)
                    self.listeners.notify()
            await asyncio.sleep(_POLL_PERIOD)

    def concern(self, pair: Pair) -> bool:
        """Whether the pair has twins, or may need some."""
        return pair in self._twins or self._local.target(pair.name).kind is Kind.IMPORT

    def of(self, pair: Pair) -> Sequence[EndpointSlice]:
        return self._twins[pair]

    def without_slices(self) -> list[Pair]:
        """The pairs that have only twins left, as after a crash or a restore from a backup."""
        return [pair for pair in self._twins if pair not in self._slices]

    def are_in_place(self, pair: Pair) -> bool:
        """Whether the pair's own slices are to go without the import's label."""
        copied = {each.metadata.annotations.get(_ORIGINAL) for each in self._twins[pair]}
        labelled = (
            s.metadata for s in self._slices[pair] if IMPORT_NAME_LABEL in s.metadata.labels
        )
        return self._are_needed(pair) and all(meta.name in copied for meta in labelled)

    async def converge(self, pair: Pair, wrote: Callable[[Write], None]) -> bool:
        """Makes the twins equal to the pair's slices. Returns False if it stopped early."""
        prefix = f"{pair.service}.{pair.cluster}.twin."
        return await self._writer.converge(pair, lambda: self.plan(pair), prefix, wrote)

    def plan(self, pair: Pair) -> Plan:
        return order(self._changes(pair))

    def _are_needed(self, pair: Pair) -> bool:
        return pair in self._twins if self._needed is None else self._needed

    def _changes(self, pair: Pair) -> Iterator[SliceChange]:
        spare = {s.metadata.name: s for s in self._twins[pair] if not s.metadata.deletion_timestamp}
        by_original = {s.metadata.annotations.get(_ORIGINAL): s for s in spare.values()}
        for original in self._originals(pair):
            old = by_original.get(original.metadata.name)
            if old and old.address_type != original.address_type:
                old = None  # that field cannot be changed
            if old:
                del spare[old.metadata.name]
            new = _twin_of(original, old)
            if (new := _hidden_from_coredns(new) if self._is_local(pair.cluster) else new) != old:
                yield SliceChange(old, new)
        yield from (SliceChange(old, None) for old in spare.values())

    def _originals(self, pair: Pair) -> Iterator[EndpointSlice]:
        """The pair's slices that are to have a twin."""
        for each in self._slices[pair] if self._local.target(pair.name).kind is Kind.IMPORT else ():
            meta = each.metadata
            wanted = self._are_needed(pair) or IMPORT_NAME_LABEL not in meta.labels
            usable = SERVICE_NAME_LABEL in meta.labels and IMPORT in meta.annotations
            if wanted and usable and not (meta.deletion_timestamp or is_staged(each)):
                yield each

    def _service_changed(self, name: Name, _: Origin) -> None:
        if self._local.target(name).kind is Kind.IMPORT:
            self.cache.wanted.set()


def _twin_of(original: EndpointSlice, old: EndpointSlice | None) -> EndpointSlice:
    """The twin that the slice should have: `old`, or a new one, with our part made equal."""
    source = original.metadata
    meta = old.metadata if old else ObjectMeta(namespace=source.namespace)
    labels = {SERVICE_NAME_LABEL: None, IMPORT_NAME_LABEL: source.annotations[IMPORT]}
    notes = {k: v for k, v in source.annotations.items() if k != TRIGGER_TIME_ANNOTATION}
    if stamp := meta.annotations.get(TRIGGER_TIME_ANNOTATION):
        notes[TRIGGER_TIME_ANNOTATION] = stamp
    meta = with_ours(
        meta,
        None,
        {**source.labels, **labels, TWIN_LABEL: "true"},
        {**notes, _ORIGINAL: source.name},
    )
    return replace(original, metadata=replace(meta, owner_references=source.owner_references))


def _hidden_from_coredns(twin: EndpointSlice) -> EndpointSlice:
    """The twin of local endpoints, with `ready` false on each.

    CoreDNS answers no PTR query for an address that is ready in a slice without a Service's name.
    Envoy Gateway goes by `serving` and `terminating` alone, if both are set.
    """
    hidden = (replace(e, conditions=replace(e.conditions, ready=False)) for e in twin.endpoints)
    return replace(twin, endpoints=tuple(hidden))
