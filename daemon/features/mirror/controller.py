"""Keeps the mirrored slices of each Endpoints object up to date."""

from collections.abc import Iterator
from functools import partial

from daemon.features.mirror.endpoints import ENDPOINTS, MAX_ADDRESSES, Contents, contents_of
from daemon.features.mirror.plan import (
    BUILT_IN_SLICES,
    MIRRORED_SLICES,
    Skip,
    are_current,
    mirror,
    skip,
)
from daemon.runtime.caches import Caches
from daemon.runtime.controller import Controller
from daemon.runtime.feature import MANAGE, READ, Feature, Permission
from daemon.runtime.findings import RUN_DOCTOR, Finding, counted, ok, warning
from daemon.runtime.leftovers import Leftover, existing, of_object
from daemon.runtime.metrics import counter, gauge
from kube.apply import SliceWriter
from kube.cache.store import Name, name_of, service_of
from kube.errors import ApiError
from kube.events import Recorder
from kube.reconciler import Plan, removal
from kube.types import ENDPOINT_SLICES, SERVICE_NAME_LABEL, SERVICES

_problem = partial(warning, "mirror", "MirrorProblem")


class MirrorController:
    """Mirrors Endpoints objects into EndpointSlices.

    Its caches are optional, so a missing permission does not stop the rest of the daemon.
    """

    def __init__(self, caches: Caches, events: Recorder, *, dry_run: bool) -> None:
        self._client = caches.client
        self._events = events
        self._dry_run = dry_run
        self._services, self._endpoints = caches.get(SERVICES), caches.get(ENDPOINTS)
        ours = caches.get(ENDPOINT_SLICES, MIRRORED_SLICES)
        theirs = self._built_in_cache = caches.get(ENDPOINT_SLICES, BUILT_IN_SLICES)
        self._ours, self._built_in = (c.index(service_of) for c in (ours, theirs))
        self._caches = (self._endpoints, ours, theirs)
        self._writer = SliceWriter(ours, self._ours, dry_run=dry_run)
        self._skipped: dict[Name, int] = {}
        self._controller = Controller(
            "mirror",
            self._reconcile,
            lambda: {*self._endpoints.objects, *self._ours},
            workers=4,
            relist=self._caches,
            reset=self._skipped.clear,
        )
        self._controller.watch(self._endpoints, lambda each: [name_of(each)])
        self._controller.watch(self._services, lambda each: [name_of(each)])
        self._controller.watch(ours, lambda each: [service_of(each)])
        self._controller.watch(theirs, lambda each: [service_of(each)])
        self._writes = counter("mirror_writes", "Writes of mirrored slices.", "verb")
        self._errors = counter("mirror_errors", "Failed attempts to mirror an object.")
        skipped = self._skipped.values()
        self.feature = Feature(
            name="mirror",
            controllers=[self._controller],
            collectors=[
                self._writes,
                self._errors,
                gauge("mirror_slices", "Mirrored slices that exist.", lambda: len(ours.objects)),
                gauge("mirror_skipped_addresses", "Addresses left out.", lambda: sum(skipped)),
            ],
            findings=self._findings,
            permissions=[
                Permission("", "endpoints", READ),
                Permission("", "endpoints/finalizers", ("update",)),
                Permission("discovery.k8s.io", "endpointslices", MANAGE),
            ],
            leftovers=self._leftovers,
        )

    async def _reconcile(self, name: Name) -> None:
        try:
            if name[1] and self._ours[name] and self._skip(name):
                # The caches may lag, so confirm the reason before deleting slices.
                await self._endpoints.refresh(*name)
                await self._services.refresh(*name)
                for theirs in self._built_in[name]:
                    await self._built_in_cache.refresh(*name_of(theirs))
            plan, writes = partial(self._plan, name), self._writes
            await self._writer.converge(
                name, plan, f"{name[1]}.", lambda w: writes.labels(w.verb).inc()
            )
        except ApiError as error:
            self._errors.inc()
            if endpoints := self._endpoints.get(*name):
                self._events.warn(endpoints, "FailedToUpdateEndpointSlices", str(error))
            raise

    def _skip(self, name: Name) -> Skip | None:
        endpoints, service = self._endpoints.get(*name), self._services.get(*name)
        return skip(endpoints, service, self._built_in[name], self._ours[name])

    def _plan(self, name: Name) -> Plan:
        self._skipped.pop(name, None)
        if self._skip(name):
            return removal(self._ours[name])
        endpoints = self._endpoints.objects[name]
        contents = contents_of(endpoints)
        for finding in _left_out(contents):
            self._skipped[name] = contents.invalid + contents.over_limit
            self._events.warn(endpoints, finding.reason, finding.message)
        return mirror(endpoints, contents, self._ours[name])

    def _findings(self, name: Name) -> Iterator[Finding]:
        service, reason = self._services.get(*name), self._skip(name)
        if service is None or service.spec.selector is not None:
            return
        if unlisted := next((each for each in self._caches if not each.synced.is_set()), None):
            message = f"cannot list {unlisted.name}: {unlisted.error or 'no answer yet'}"
            yield _problem(message, f"Check the permissions:{RUN_DOCTOR} --mirror-endpoints")
        elif reason is None:
            yield from self._progress(name, contents_of(self._endpoints.objects[name]))
        elif reason is not Skip.BUILT_IN:
            yield ok("mirror", f"nothing is mirrored: {reason}")
        elif are_current(self._built_in[name], contents_of(self._endpoints.objects[name])):
            yield ok("mirror", f"standing aside: {reason}")
        else:
            yield _problem(
                "standing aside for slices of Kubernetes' own mirroring controller, "
                "which are out of date",
                "If that controller is off, hand them over:\n"
                f"  kubectl -n {name[0]} label endpointslices --overwrite "
                f"-l {BUILT_IN_SLICES},{SERVICE_NAME_LABEL}={name[1]} {MIRRORED_SLICES}",
            )

    def _progress(self, name: Name, contents: Contents) -> Iterator[Finding]:
        slices = self._ours[name]
        if error := self._controller.errors.get(name):
            yield _problem(f"cannot write the mirrored slices: {error}")
        elif are_current(slices, contents):
            endpoints = counted(sum(len(each.endpoints) for each in slices), "endpoint")
            yield ok("mirror", f"mirrored: {endpoints} in {counted(len(slices), 'slice')}")
        else:
            why = "this is a dry run" if self._dry_run else "the leader has yet to write them"
            yield _problem(f"the mirrored slices differ from the Endpoints object: {why}")
        yield from (_problem(finding.message, finding.fix) for finding in _left_out(contents))
        if self._built_in[name]:
            yield ok("mirror", "ours stay until Kubernetes' own slices have every address")

    async def _leftovers(self, cluster: str | None) -> list[Leftover]:
        slices = [] if cluster else await existing(self._client, ENDPOINT_SLICES, MIRRORED_SLICES)
        leftover = partial(of_object, self._client, ENDPOINT_SLICES)
        return [leftover(s, detail=f"mirrored, endpoints: {len(s.endpoints)}") for s in slices]


def _left_out(contents: Contents) -> Iterator[Finding]:
    if contents.invalid:
        message = f"{counted(contents.invalid, 'address')} left out: only IP addresses are mirrored"
        yield warning(
            "mirror", "InvalidIPAddress", message, "Correct them in the Endpoints object."
        )
    if contents.over_limit:
        message = (
            f"{counted(contents.over_limit, 'address')} left out: no more than "
            f"{MAX_ADDRESSES} with the same ports are mirrored"
        )
        fix = "Write this Service's EndpointSlices directly."
        yield warning("mirror", "TooManyAddressesToMirror", message, fix)
