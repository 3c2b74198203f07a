"""Keeps the mirrored slices of each Endpoints object in line with it."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import Any

from prometheus_client import Counter, Gauge

from daemon.core import Core, Note
from daemon.explain.steps import counted
from daemon.mirror.endpoints import ENDPOINTS, MAX_ADDRESSES, Contents, contents_of
from daemon.mirror.plan import BUILT_IN_SLICES, MIRRORED_SLICES, Skip, are_current, mirror, skip
from kube.apply import converge
from kube.errors import ApiError
from kube.events import Recorder
from kube.informer import Informer
from kube.queue import Lane, WorkQueue
from kube.reconciler import Plan, removal
from kube.store import Name, Origin, name_of, service_of
from kube.types import ENDPOINT_SLICES, SERVICE_NAME_LABEL, EndpointSlice, Object

_WORKERS = 4

_WRITES = Counter("clustermesh_sync_mirror_writes", "Writes of mirrored slices.", ["verb"])
_ERRORS = Counter("clustermesh_sync_mirror_errors", "Failed attempts to mirror an object.")
_SLICES = Gauge("clustermesh_sync_mirror_slices", "Mirrored slices that exist.")
_SKIPPED = Gauge("clustermesh_sync_mirror_skipped_addresses", "Addresses that are left out.")

_note = partial(Note, "mirror")


def attach(core: Core) -> None:
    controller = Mirror(core)
    for name, informer in controller.informers.items():
        core.parts.always[name] = informer.run
    core.parts.while_leading["mirror"] = controller.lead
    core.parts.while_leading["mirror events"] = controller.events.run
    core.notes.append(controller.notes)


class Mirror:
    def __init__(self, core: Core) -> None:
        slices = partial(Informer, core.client, ENDPOINT_SLICES, index=service_of)
        self._ours = slices(selector=MIRRORED_SLICES)
        self._built_in = slices(selector=BUILT_IN_SLICES)
        self._endpoints = Informer(core.client, ENDPOINTS)
        self._services = core.local.services
        self._dry_run = core.options.dry_run
        self._resync_period = core.options.resync_period
        self._queue: WorkQueue[Name] | None = None
        self._errors: dict[Name, ApiError] = {}
        self._skipped: dict[Name, int] = {}
        self.events = Recorder(core.client)
        self.informers: dict[str, Informer[Any]] = {
            "endpoints": self._endpoints,
            "mirrored slices": self._ours,
            "built-in mirrored slices": self._built_in,
        }
        self._endpoints.handlers.append(self._source_changed)
        self._services.handlers.append(self._source_changed)
        self._ours.handlers.append(self._slice_changed)
        self._built_in.handlers.append(self._slice_changed)
        _SLICES.set_function(lambda: len(self._ours.objects))
        _SKIPPED.set_function(lambda: sum(self._skipped.values()))

    async def lead(self) -> None:
        # A standby's watches may be behind what the last leader wrote. These are no prerequisites
        # of the daemon: a missing permission here must not stop the mesh's sync.
        for informer in self.informers.values():
            await informer.relist()
        queue = self._queue = WorkQueue(
            "mirror", self._sync, expected=(ApiError,), workers=_WORKERS
        )
        for name in self._names():
            queue.add(name, Lane.BACKGROUND)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(queue.resync(self._names, self._resync_period))
                await queue.run()
        finally:
            self._queue = None
            self._errors.clear()
            self._skipped.clear()

    def _names(self) -> set[Name]:
        return {*self._endpoints.objects, *map(service_of, self._ours.objects.values())}

    def notes(self, name: Name) -> Iterator[Note]:
        service = self._services.get(*name)
        if service is None or service.spec.selector is not None:
            return
        for what, informer in self.informers.items():
            if not informer.synced.is_set():
                detail = f"cannot list {what}: {informer.error or 'no answer yet'}"
                yield _note(
                    False,
                    detail,
                    "Check the permissions:\n  clustermesh-sync doctor --mirror-endpoints",
                )
                return
        reason = self._skip(name)
        if reason not in (None, Skip.BUILT_IN):
            yield _note(True, f"nothing is mirrored: {reason}")
            return
        contents = contents_of(self._endpoints.objects[name])
        if reason is None:
            yield from self._progress(name, contents)
            if self._built_in.group(name):
                yield _note(True, "ours stay until Kubernetes' own slices have every address")
        elif are_current(self._built_in.group(name), contents):
            yield _note(True, f"standing aside: {reason}")
        else:
            yield _note(
                False,
                "standing aside for slices of Kubernetes' own mirroring controller, "
                "which are out of date",
                "If that controller is off, delete them:\n"
                f"  kubectl -n {name[0]} delete endpointslices "
                f"-l {BUILT_IN_SLICES},{SERVICE_NAME_LABEL}={name[1]}",
            )

    def _progress(self, name: Name, contents: Contents) -> Iterator[Note]:
        slices = self._ours.group(name)
        if error := self._errors.get(name):
            yield _note(False, f"cannot write the mirrored slices: {error}")
        elif are_current(slices, contents):
            endpoints = counted(sum(len(each.endpoints) for each in slices), "endpoint")
            yield _note(True, f"mirrored: {endpoints} in {counted(len(slices), 'slice')}")
        else:
            why = "this is a dry run" if self._dry_run else "the leader has yet to write them"
            yield _note(False, f"the mirrored slices differ from the Endpoints object: {why}")
        for _, detail, fix in _warnings(contents):
            yield _note(False, detail, fix)

    def _skip(self, name: Name) -> Skip | None:
        endpoints, service = self._endpoints.get(*name), self._services.get(*name)
        return skip(endpoints, service, self._built_in.group(name), self._ours.group(name))

    async def _sync(self, name: Name) -> None:
        try:
            if name[1] and self._ours.group(name) and self._skip(name):
                # Slices are about to go on the word of caches, any of which may lag.
                await self._endpoints.refresh(*name)
                await self._services.refresh(*name)
                for theirs in self._built_in.group(name):
                    await self._built_in.refresh(*name_of(theirs))
            await converge(
                self._ours,
                name,
                lambda: self._plan(name),
                prefix=f"{name[1]}.",
                dry_run=self._dry_run,
                wrote=lambda write: _WRITES.labels(write.verb).inc(),
            )
        except ApiError as error:
            self._errors[name] = error
            _ERRORS.inc()
            if endpoints := self._endpoints.get(*name):
                self.events.warn(endpoints, "Endpoints", "FailedToUpdateEndpointSlices", str(error))
            raise
        self._errors.pop(name, None)

    def _plan(self, name: Name) -> Plan:
        self._skipped.pop(name, None)
        if self._skip(name):
            return removal(self._ours.group(name))
        endpoints = self._endpoints.objects[name]
        contents = contents_of(endpoints)
        for reason, message, _ in _warnings(contents):
            self._skipped[name] = contents.invalid + contents.over_limit
            self.events.warn(endpoints, "Endpoints", reason, message)
        return mirror(endpoints, contents, self._ours.group(name))

    def _source_changed(self, old: Object | None, new: Object | None, _: Origin) -> None:
        changed = new or old
        if self._queue is not None and changed:
            self._queue.add(name_of(changed))

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, origin: Origin
    ) -> None:
        if self._queue is not None and origin is not Origin.WRITE:
            for slice_ in filter(None, (old, new)):
                self._queue.add(service_of(slice_))


def _warnings(contents: Contents) -> Iterator[tuple[str, str, str]]:
    """An Event's reason, what is wrong, and the fix."""
    if contents.invalid:
        detail = f"{counted(contents.invalid, 'address')} left out: only IP addresses are mirrored"
        yield "InvalidIPAddress", detail, "Correct them in the Endpoints object."
    if contents.over_limit:
        detail = (
            f"{counted(contents.over_limit, 'address')} left out: no more than "
            f"{MAX_ADDRESSES} with the same ports are mirrored"
        )
        yield "TooManyAddressesToMirror", detail, "Write this Service's EndpointSlices directly."
