"""The controller that registers each Service's backends as instances in Consul.

1. If instances would be removed because of the cached Service, read that Service again.
2. Commit the Service's decision, and work out its name, its port and each cluster's instances.
3. Write the difference for each cluster. Those left with no passing instance go last.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import structlog

from clustermesh.formats.records import Port
from daemon.features.consul.catalog import ERRORS, WRITES, Catalog
from daemon.features.consul.client import Consul
from daemon.features.consul.errors import ConsulError
from daemon.features.consul.leftovers import check, leftovers
from daemon.features.consul.names import NameOwners
from daemon.features.consul.plan import Instances, PortChoice, Source, changes, instances_for
from daemon.features.consul.settings import NAME, PORT, ignored, settings_of, sync_problems
from daemon.features.consul.sources import Sources, both_names
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.local.names import distinct_name, record_event
from daemon.local.services import LocalServices
from daemon.runtime.controller import Controller
from daemon.runtime.feature import Feature
from daemon.runtime.findings import Finding, counted, ok, warning
from daemon.runtime.metrics import gauge
from kube.cache.store import Name, Origin, service_of
from kube.errors import ApiError
from kube.events import Recorder
from kube.types import EndpointSlice
from kube.workqueue.urgency import Urgency

_RECHECK_PERIOD = 2.0

_problem = partial(warning, "consul", "ConsulProblem")

log = structlog.get_logger()


class _Goal(NamedTuple):
    """The instances that Consul should have for one Service. An empty `name` means none."""

    pairs: dict[Pair, tuple[Instances, Source]]
    problems: Sequence[Finding] = ()
    name: str = ""


class ConsulController:
    """Reconciles whole Services, because the name and the port are the same for all clusters.

    While the name and the port are unchanged, only the clusters that have changed are reconciled.
    Its keys are origins, which `sources.py` describes.
    """

    def __init__(
        self,
        consul: Consul,
        peers: Peers,
        local: LocalServices,
        policies: PolicyCache,
        imports: Imports,
        sources: Sources,
        events: Recorder,
        *,
        batch_period: float,
        dry_run: bool,
    ) -> None:
        self._peers = peers
        self._local = local
        self._imports = imports
        self._sources = sources
        self._events = events
        self._names = NameOwners(self._queue_all_clusters)
        self._new_catalog = partial(
            Catalog, consul, sources.cluster, self._names, self._queue_all_clusters, dry_run=dry_run
        )
        self._reset()
        self._controller = Controller(
            "consul",
            self._reconcile,
            lambda: list(self._names),
            workers=4,
            batch_period=batch_period,
            peer_of=lambda name: imports.pairs.only_source(sources.name_of(name)),
            expected=(ConsulError, ApiError),
            # While a peer is out of reach, its backends are those of the imported slices.
            relist=[sources.own_cache, imports.slice_cache, policies.cache],
            tasks=[lambda: self._catalog.follow(self._is_removed)],
            reset=self._reset,
        )
        imports.listeners.append(lambda pair, _: self._backends_changed(pair))
        local.listeners.append(self._service_changed)
        sources.own_cache.handlers.append(self._own_slice_changed)
        self.feature = Feature(
            name="consul",
            controllers=[self._controller],
            collectors=[
                WRITES,
                ERRORS,
                gauge(
                    "consul_up",
                    "1 while we lead and can read Consul.",
                    lambda: self._catalog.current.is_set(),
                ),
                gauge(
                    "consul_instances",
                    "Our instances in Consul.",
                    lambda: sum(map(len, self._catalog.instances.values())),
                ),
                gauge(
                    "consul_misconfigured_services",
                    "Services with a problem.",
                    lambda: len(self._problems),
                ),
            ],
            findings=lambda name: self._findings(sources.origin_of(name)),
            checks=[partial(check, consul, sources.cluster, writes=not dry_run)],
            leftovers=partial(leftovers, consul, sources.cluster),
        )

    def _reset(self) -> None:
        self._catalog = self._new_catalog()
        self._names.release_all()
        self._problems: dict[Name, Sequence[Finding]] = {}
        self._ports: dict[Name, PortChoice] = {}  # for each Service whose last sync was complete
        self._changed: dict[Name, set[Pair]] = {}

    async def _reconcile(self, name: Name) -> None:
        catalog, local, sources = self._catalog, self._local, self._sources
        await catalog.current.wait()
        if catalog.pairs.of_service(name) and local.refusal(sources.name_of(name)):
            for each in both_names(name):
                await local.refresh(each)  # our copy of the Service may be outdated
        elif not sources.exclusion(name):
            await local.confirm_abandoned(name, sources.own[name])
        if catalog.pairs.of_service(name) and (refusal := local.refusal(sources.name_of(name))):
            if refusal.is_undecided:
                return
            if sources.is_moving(name):
                self._controller.add_after(name, _RECHECK_PERIOD, Urgency.BACKGROUND)
                return
        self._imports.commit(sources.name_of(name))
        changed, ports = self._changed.pop(name, ()), self._ports.get(name)
        if not (changed and ports):
            changed, ports = (), PortChoice()
        goal = self._goal(name, ports, changed)
        self._ports[name] = ports
        self._report(name, goal.problems)
        in_sync = False
        try:
            in_sync = await self._write(goal)
        finally:
            if not (in_sync and goal.name):
                self._ports.pop(name, None)
        if not in_sync:
            # With no record and no slice, no event would tell us when the peer is synced.
            self._controller.add_after(name, _RECHECK_PERIOD, Urgency.BACKGROUND)

    def _goal(self, name: Name, ports: PortChoice, only: Collection[Pair] = ()) -> _Goal:
        """Computes the instances that Consul should have for the Service, and updates `ports`.

        If `only` is given and the chosen port is unchanged, the goal covers just those pairs.
        """
        registered = self._catalog.pairs.of_service(name)
        if self._sources.exclusion(name):
            return _Goal(_nothing(registered), self._exclusion_problems(name))
        settings = settings_of(self._sources.service(name))
        problems = [*settings.problems]
        if (owner := self._names.owner(settings.name)) != name:
            holder = "/".join(self._shown(owner))
            message = f"not published: the name {settings.name} belongs to Service {holder}"
            fix = f"Give one of them another name with the annotation {NAME}."
            conflict = warning("consul", "ConsulNameConflict", message, fix)
            return _Goal(_nothing(registered), [*problems, conflict])
        cluster = self._sources.cluster
        pairs = only or {*self._sources.pairs(name), *registered}
        sources = {pair: self._sources.of(pair) for pair in sorted(pairs)}
        if ports.update(settings.port, sources) and only:
            return self._goal(name, ports)
        port = ports.chosen
        if settings.port and isinstance(port, Port) and port.name != settings.port:
            fix = "Use a number from 1 to 65535, or the name of a port that a backend has."
            problems.append(ignored(PORT, str(settings.port), fix))
        wanted: dict[Pair, tuple[Instances, Source]] = {
            pair: (instances_for(cluster, pair, settings, port, source), source)
            for pair, source in sources.items()
        }
        return _Goal(wanted, problems, settings.name)

    def _exclusion_problems(self, name: Name) -> Sequence[Finding]:
        sources = self._sources
        return () if sources.out_of_scope(name) else sync_problems(sources.service(name))

    def _shown(self, name: Name) -> Name:
        return distinct_name(self._local, self._sources.name_of(name))

    async def _write(self, goal: _Goal) -> bool:
        """Writes the goal to Consul. Returns False if instances were kept for an unsynced peer."""
        failure = None
        # Clusters with no passing instance go last, so that a service which moves is never empty.
        for pair in sorted(goal.pairs, key=lambda pair: not _has_passing(goal.pairs[pair][0])):
            wanted, source = goal.pairs[pair]
            try:
                await self._catalog.converge(pair, wanted, source)
            except ConsulError as error:
                failure = error
                if not error.code:
                    break
        if failure:
            ERRORS.inc()
            raise failure
        return all(
            source.complete or len(self._catalog.instances.get(pair, ())) <= len(wanted)
            for pair, (wanted, source) in goal.pairs.items()
        )

    def _report(self, name: Name, problems: Sequence[Finding]) -> None:
        """Logs each new problem, and records an Event for it."""
        known = self._problems.pop(name, ())
        if problems:
            self._problems[name] = problems
        for new in (each for each in problems if each not in known):
            facts = {"service": self._shown(name), "problem": new.message, "fix": new.fix}
            log.warning("a Service needs attention for Consul", **facts)
            service = self._sources.service(name)
            record_event(self._events, service, new.reason, f"{new.message}. {new.fix}")

    def _findings(self, name: Name) -> Iterator[Finding]:
        catalog = self._catalog
        if exclusion := self._sources.exclusion(name):
            yield ok("consul", f"not published: {exclusion}")
            yield from (_problem(each.message, each.fix) for each in self._exclusion_problems(name))
        elif self._controller.queue is None:
            yield ok("consul", "only the leader knows what Consul has")
        elif catalog.error:
            yield _problem(str(catalog.error), catalog.error.fix)
        elif not catalog.current.is_set():
            yield _problem("Consul's catalog has not been read yet")
        else:
            goal = self._goal(name, PortChoice())
            yield from (_problem(each.message, each.fix) for each in goal.problems)
            if error := self._controller.errors.get(name):
                yield _problem(f"cannot publish: {error}", getattr(error, "fix", ""))
            elif goal.name:
                yield _progress(catalog, goal)

    def _is_removed(self, cluster: str) -> bool:
        return cluster != self._sources.cluster and self._peers.is_removed(cluster)

    def _queue_all_clusters(self, name: Name) -> None:
        """Queues the Service for a reconcile of all its clusters."""
        self._ports.pop(name, None)
        self._controller.add(name, Urgency.BACKGROUND)

    def _backends_changed(self, pair: Pair) -> None:
        pair = Pair(*self._sources.origin_of(pair.name), pair.cluster)
        if self._controller.queue is not None and not self._sources.exclusion(pair.name):
            self._changed.setdefault(pair.name, set()).add(pair)
            self._controller.add(pair.name, Urgency.BATCHED, pair.cluster)

    def _own_slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, _: Origin
    ) -> None:
        for name in {service_of(each) for each in (old, new) if each}:
            self._backends_changed(Pair(*name, self._sources.cluster))

    def _service_changed(self, name: Name, _: Origin) -> None:
        sources = self._sources
        for each in both_names(name):
            wanted = "" if sources.exclusion(each) else settings_of(sources.service(each)).name
            self._names.claim(each, wanted)
            self._queue_all_clusters(each)


def _nothing(pairs: Collection[Pair]) -> dict[Pair, tuple[Instances, Source]]:
    return dict.fromkeys(pairs, ({}, Source()))


def _has_passing(instances: Instances) -> bool:
    return any(each.status == "passing" for each in instances.values())


def _progress(catalog: Catalog, goal: _Goal) -> Finding:
    held = {pair: catalog.instances.get(pair, {}) for pair in goal.pairs}
    statuses = [instance.status for instances in held.values() for instance in instances.values()]
    passing = statuses.count("passing")
    message = f"{goal.name} has {counted(len(statuses), 'instance')}, {passing} passing"
    pending = sum(len(changes(held[pair], *wanted)) for pair, wanted in goal.pairs.items())
    return (
        _problem(f"{message}; {counted(pending, 'write')} to go")
        if pending
        else ok("consul", message)
    )
