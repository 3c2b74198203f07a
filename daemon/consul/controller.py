"""Brings each Service's instances in line with its backends, apart from the writing of slices."""

import asyncio
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import structlog
from prometheus_client import Gauge

from clustermesh.records import Port
from daemon.consul.catalog import ERRORS, Catalog
from daemon.consul.client import Consul
from daemon.consul.errors import ConsulError
from daemon.consul.names import Names
from daemon.consul.plan import Instances, Source, changes, choose_port, instances_for
from daemon.consul.settings import NAME, PORT, Problem, ignored, settings_of, sync_problems
from daemon.consul.sources import Sources
from daemon.core import Core, Note
from daemon.explain.steps import counted
from daemon.sync.pairs import Pair
from kube.errors import ApiError
from kube.events import Recorder
from kube.queue import Lane, WorkQueue
from kube.store import Name, Origin, service_of
from kube.types import EndpointSlice

_WORKERS = 4
_HELD_PERIOD = 2.0

_UP = Gauge("clustermesh_sync_consul_up", "Whether this replica leads and can read Consul.")
_INSTANCES = Gauge("clustermesh_sync_consul_instances", "Our instances in Consul.")
_PROBLEMS = Gauge(
    "clustermesh_sync_consul_misconfigured_services",
    "Services with a name conflict or an annotation that is ignored or ambiguous.",
)

_note = partial(Note, "consul")

log = structlog.get_logger()


def attach(core: Core) -> None:
    publisher = Publisher(core)
    core.parts.always["own slices"] = publisher.sources.own_slices.run
    core.parts.while_leading["consul"] = publisher.lead
    core.parts.while_leading["consul events"] = publisher.events.run
    core.notes.append(publisher.notes)


class _Goal(NamedTuple):
    """What Consul should have for one Service. Without a name, that is nothing."""

    pairs: dict[Pair, tuple[Instances, Source]]
    problems: tuple[Problem, ...] = ()
    name: str = ""


class Publisher:
    """Its key is a Service, not a pair: the name and the port are the same for all clusters."""

    def __init__(self, core: Core) -> None:
        self.sources = Sources(core)
        self.events = Recorder(core.client)
        self._core = core
        self._cluster = core.options.cluster_name
        self._names = Names(self._look_at)
        self._catalog: Catalog | None = None
        self._queue: WorkQueue[Name] | None = None
        self._errors: dict[Name, ConsulError] = {}
        self._problems: dict[Name, tuple[Problem, ...]] = {}
        core.sync.listeners.append(lambda outcome: self._backends_changed(outcome.pair.name))
        core.local.listeners.append(self._service_changed)
        self.sources.own_slices.handlers.append(self._slice_changed)
        _UP.set_function(lambda: bool(self._catalog and self._catalog.current.is_set()))
        _INSTANCES.set_function(
            lambda: sum(map(len, self._catalog.instances.values())) if self._catalog else 0
        )
        _PROBLEMS.set_function(lambda: len(self._problems))

    async def lead(self) -> None:
        core, options = self._core, self._core.options
        await self.sources.own_slices.relist()  # a standby's watch may be behind
        try:
            async with (
                Consul(options.consul_address or "", core.parts.leading) as consul,
                asyncio.TaskGroup() as group,
            ):
                catalog = self._catalog = Catalog(
                    consul, self._cluster, self._names, self._look_at, dry_run=options.dry_run
                )
                queue = self._queue = WorkQueue(
                    "publishing to Consul",
                    partial(self._sync, catalog),
                    expected=(ConsulError, ApiError),
                    workers=_WORKERS,
                    batch_period=options.clustermesh_endpoint_updates_batch_period,
                )
                for name in self._names:
                    self._look_at(name)
                group.create_task(catalog.follow(self._is_removed))
                group.create_task(queue.run())
        finally:
            self._catalog = self._queue = None
            self._names.release_all()
            self._errors.clear()
            self._problems.clear()

    def notes(self, name: Name) -> Iterator[Note]:
        catalog = self._catalog
        if exclusion := self.sources.exclusion(name):
            yield _note(True, f"not published: {exclusion}")
            yield from (_note(False, p.detail, p.fix) for p in self._exclusion_problems(name))
        elif catalog is None:
            yield _note(True, "only the leader knows what Consul has")
        elif catalog.error:
            yield _note(False, str(catalog.error), catalog.error.fix)
        elif not catalog.current.is_set():
            yield _note(False, "Consul's catalog has not been read yet")
        else:
            goal = self._goal(catalog, name)
            yield from (_note(False, problem.detail, problem.fix) for problem in goal.problems)
            if error := self._errors.get(name):
                yield _note(False, f"cannot publish: {error}", error.fix)
            elif goal.name:
                yield _progress(catalog, goal)

    def _goal(self, catalog: Catalog, name: Name) -> _Goal:
        registered = catalog.pairs.of_service(name)
        nothing: dict[Pair, tuple[Instances, Source]] = dict.fromkeys(registered, ({}, Source()))
        if self.sources.exclusion(name):
            return _Goal(nothing, self._exclusion_problems(name))
        settings = settings_of(self._core.local.services.objects[name])
        problems = settings.problems
        if (owner := self._names.owner(settings.name)) != name:
            detail = f"not published: the name {settings.name} belongs to Service {'/'.join(owner)}"
            fix = f"Give one of them another name with the annotation {NAME}."
            return _Goal(nothing, (*problems, Problem("ConsulNameConflict", detail, fix)))
        sources = self.sources.of(name, registered)
        port = choose_port(settings.port, chain.from_iterable(s.backends for s in sources.values()))
        if settings.port and isinstance(port, Port) and port.name != settings.port:
            fix = "Use a number from 1 to 65535, or the name of a port that a backend has."
            problems += (ignored(PORT, str(settings.port), fix),)
        pairs: dict[Pair, tuple[Instances, Source]] = {
            pair: (instances_for(self._cluster, pair, settings, port, source), source)
            for pair, source in sources.items()
        }
        return _Goal(pairs, problems, settings.name)

    def _exclusion_problems(self, name: Name) -> tuple[Problem, ...]:
        if self.sources.out_of_scope(name):
            return ()
        return sync_problems(self._core.local.services.objects[name])

    async def _sync(self, catalog: Catalog, name: Name) -> None:
        await catalog.current.wait()
        if catalog.pairs.of_service(name) and self._core.local.refusal(name):
            await self._core.local.refresh(name)  # our copy of the Service may be outdated
        goal = self._goal(catalog, name)
        self._report(name, goal.problems)
        failure = None
        # Clusters that lose everything go last, so that a service which moves is never empty.
        for pair, (wanted, source) in sorted(goal.pairs.items(), key=lambda item: not item[1][0]):
            try:
                await catalog.converge(pair, wanted, source)
            except ConsulError as error:
                failure = error
                if not error.code:
                    break
        if failure:
            ERRORS.inc()
            self._errors[name] = failure
            raise failure
        self._errors.pop(name, None)
        if self._queue is not None and any(
            len(catalog.instances.get(pair, ())) > len(wanted) and not source.complete
            for pair, (wanted, source) in goal.pairs.items()
        ):
            # With no record and no slice, nothing else would tell us when the proof arrives.
            self._queue.add_after(name, _HELD_PERIOD, Lane.BACKGROUND)

    def _report(self, name: Name, problems: tuple[Problem, ...]) -> None:
        known = self._problems.pop(name, ())
        if problems:
            self._problems[name] = problems
        for reason, detail, fix in (each for each in problems if each not in known):
            log.warning(
                "a Service needs attention for Consul", service=name, problem=detail, fix=fix
            )
            service = self._core.local.services.objects[name]
            self.events.warn(service, "Service", reason, f"{detail}. {fix}")

    def _is_removed(self, cluster: str) -> bool:
        return cluster != self._cluster and self._core.mesh.is_removed(cluster)

    def _look_at(self, name: Name) -> None:
        if self._queue is not None:
            self._queue.add(name, Lane.BACKGROUND)

    def _backends_changed(self, name: Name) -> None:
        if self._queue is not None and not self.sources.exclusion(name):
            self._queue.add_batched(name)

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, _: Origin
    ) -> None:
        for name in {service_of(slice_) for slice_ in (old, new) if slice_}:
            self._backends_changed(name)

    def _service_changed(self, name: Name, _: Origin) -> None:
        service = None if self.sources.exclusion(name) else self._core.local.services.get(*name)
        self._names.claim(name, settings_of(service).name if service else "")
        self._look_at(name)


def _progress(catalog: Catalog, goal: _Goal) -> Note:
    statuses = [
        instance.status
        for pair in goal.pairs
        for instance in catalog.instances.get(pair, {}).values()
    ]
    passing = statuses.count("passing")
    detail = f"{goal.name} has {counted(len(statuses), 'instance')}, {passing} passing"
    pending = sum(
        len(changes(catalog.instances.get(pair, {}), wanted, source))
        for pair, (wanted, source) in goal.pairs.items()
    )
    return _note(not pending, f"{detail}; {counted(pending, 'write')} to go" if pending else detail)
