"""The controller that writes each pair's EndpointSlices.

1. If the plan would delete slices because of the cached Service, read that Service again.
2. Commit the Service's decision, and plan the pair's writes from it.
3. Make the writes, and plan again if one finds that a slice has changed meanwhile.
4. If the slices have twins, make those equal again.
5. Report the outcome to the listeners: metrics, status objects and the debug API.
"""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

import structlog

from daemon.features.slices.planner import Planner
from daemon.features.slices.twins import Twins
from daemon.imports.decision import Decision, Reason
from daemon.imports.filters.policy import Policy
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair, pair_of
from daemon.imports.peers import Peers
from daemon.local.annotations import IMPORT_MANAGER
from daemon.local.endpoints import LocalEndpoints
from daemon.local.services import LocalServices
from daemon.runtime.controller import Controller
from daemon.runtime.second_writer import PAUSE, SecondWriterDetector
from kube.apply import SliceWriter
from kube.cache.store import Name, Origin
from kube.errors import ApiError
from kube.listeners import Listeners
from kube.reconciler import Plan, Write, is_owned
from kube.types import MANAGED_BY_LABEL, EndpointSlice
from kube.workqueue.urgency import Urgency

# A slice whose labels were edited waits this long, so that its old pair can replace it first.
_RELABEL_DELAY = 1.0

ADVICE = (
    "give all replicas of clustermesh-sync the same Lease, and with Cilium, "
    "turn off Cilium's own sync (Helm value clustermesh.enableEndpointSliceSynchronization, "
    "or clustermesh-enable-endpoint-sync in cilium-config)"
)

log = structlog.get_logger()


@dataclass(slots=True)
class SyncOutcome:
    """The result of one sync of one pair.

    `delay` is the time in seconds from a peer's change to the last write that it caused.
    """

    pair: Pair
    decision: Decision | None = None
    writes: list[Write] = field(default_factory=list)
    error: ApiError | None = None
    delay: float | None = None
    finished: bool = False  # the slices now show `decision`
    policy: Policy | None = None  # the peer's policy when `decision` was made


class SliceController:
    """Reconciles the slices of each pair.

    `listeners` are called after each sync, and `stop_listeners` when a term as leader ends.
    """

    def __init__(
        self,
        peers: Peers,
        local: LocalServices,
        policies: PolicyCache,
        imports: Imports,
        local_endpoints: LocalEndpoints,
        twins: Twins,
        *,
        per_slice: int,
        workers: int,
        batch_period: float,
        dry_run: bool,
    ) -> None:
        self.per_slice = per_slice
        self.dry_run = dry_run
        self.listeners: Listeners[SyncOutcome] = Listeners()
        self.stop_listeners: Listeners[[]] = Listeners()
        self.second_writers = SecondWriterDetector[Pair]()  # remote changes are still written
        self.controller = Controller(
            "sync",
            self._reconcile,
            lambda: [*imports.reindex(), *twins.without_slices()],
            workers=workers,
            batch_period=batch_period,
            peer_of=lambda pair: pair.cluster,
            relist=[policies.cache],
            tasks=[self._relist],
            reset=self._reset,
        )
        self._local = local
        self._policies = policies
        self._imports = imports
        self._local_endpoints = local_endpoints
        self._twins = twins
        self._new_planner = partial(Planner, peers, imports, per_slice, twins.are_in_place)
        self._writer = SliceWriter(imports.slice_cache, imports.slices, dry_run=dry_run)
        self._planner = self._new_planner()
        self._received: dict[Pair, float] = {}  # when each pair's oldest unwritten change arrived
        self._edited_by_others: set[Pair] = set()
        self._until_listed: set[Pair] | None = set()  # the pairs that wait for `_relist`
        imports.listeners.append(self._decision_changed)
        imports.slice_cache.handlers.append(self._slice_changed)
        twins.cache.handlers.append(self._slice_changed)
        self.controller.watch(twins.listeners, lambda: filter(twins.concern, imports.slices))

    def plan(self, pair: Pair) -> Plan:
        """The writes that the pair's slices still need. It changes nothing."""
        return self._new_planner().plan(pair, self._imports.decision_for(pair))

    def is_pending(self, pair: Pair) -> bool:
        """Whether the pair is queued for a sync that is not a retry."""
        return pair in (self.controller.queue or ()) and pair not in self.controller.errors

    def may_write_import(self, name: Name) -> bool:
        """Whether the Service has a slice of the import manager, or may be about to get one."""
        pairs, slices = self._imports.pairs.of_service(name), self._imports.slices
        managers = (each.metadata.labels[MANAGED_BY_LABEL] for p in pairs for each in slices[p])
        return IMPORT_MANAGER in managers or any(p in (self.controller.queue or ()) for p in pairs)

    def _decision_changed(self, pair: Pair, urgency: Urgency) -> None:
        if urgency is Urgency.BATCHED and self.controller.queue is not None:
            self._received.setdefault(pair, time.monotonic())
            self.controller.add(pair, Urgency.BATCHED)
        else:  # a live change that had to wait keeps its place ahead of the background work
            live = urgency is Urgency.LIVE or pair in self._received
            self.controller.add(pair, Urgency.LIVE if live else Urgency.BACKGROUND)

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, origin: Origin
    ) -> None:
        if origin is Origin.WRITE or self.controller.queue is None:
            return
        # A listing shows again what a webhook added to our own write. That is no edit.
        relisted = old and new and old.metadata.resource_version == new.metadata.resource_version
        delay = 0.0
        for pair in dict.fromkeys(pair_of(each) for each in (old, new) if each):
            if not relisted:
                self._edited_by_others.add(pair)
            if delay := max(delay, self.second_writers.pause_left(pair)):
                self.controller.add_after(pair, delay, Urgency.BACKGROUND)
            else:
                self.controller.add(
                    pair, Urgency.BACKGROUND if origin is Origin.LIST else Urgency.LIVE
                )
            delay = _RELABEL_DELAY

    async def _relist(self) -> None:
        """Lists the slices again at the start of a term, then queues the pairs that waited."""
        await self._imports.slice_cache.relist()
        if self._local.import_targets:
            await self._local_endpoints.relist()
        waiting, self._until_listed = self._until_listed, None
        for pair in waiting or ():
            self._decision_changed(pair, Urgency.BACKGROUND)

    def _reset(self) -> None:
        self._until_listed = set()
        self._planner = self._new_planner()
        self._received.clear()
        self._edited_by_others.clear()
        self.stop_listeners.notify()

    async def _reconcile(self, pair: Pair) -> None:
        # Our watch may have missed the last leader's writes. Preconditions protect the slices that
        # a plan writes, but with several slices the plan also relies on those it does not write.
        # This cluster's own endpoints come from a watch that may be behind as well.
        imports = self._imports
        if self._until_listed is not None and (
            len(imports.slices[pair]) > 1 or imports.is_local(pair.cluster)
        ):
            self._until_listed.add(pair)
            return
        outcome, done = SyncOutcome(pair), False
        received = self._received.pop(pair, None)
        edited = pair in self._edited_by_others
        self._edited_by_others.discard(pair)
        try:
            done = await self._sync(outcome)
        except ApiError as error:
            outcome.error = error
            raise
        finally:
            if received is not None and not done:
                self._received[pair] = received
            elif received is not None and outcome.writes:
                outcome.delay = time.monotonic() - received
            # After a failure, what looks like an edit may be our own write, whose reply was lost.
            if pair in self.controller.errors:
                self._edited_by_others.discard(pair)
            elif edited and outcome.writes and self.second_writers.repaired(pair):
                message = "something else keeps rewriting our slices; backing off"
                facts = {"cluster": pair.cluster, "service": pair.name, "seconds": PAUSE}
                log.warning(message, **facts, fix=ADVICE)
            self.listeners.notify(outcome)

    async def _sync(self, outcome: SyncOutcome) -> bool:
        """Plans and writes the pair's slices. Returns whether they now match the peer's record."""
        pair = outcome.pair

        def plan() -> Plan:
            self._imports.commit(pair.name)
            outcome.decision = self._imports.decision_for(pair)
            outcome.policy = self._policies.of(pair.cluster)
            return self._planner.plan(pair, outcome.decision)

        if self._deletes_based_on_cached_service(pair):
            await self._local.refresh(pair.name)
        # Neither name can hold a dot, so no two pairs share a prefix.
        prefix = f"{pair.service}.{pair.cluster}."
        converge = partial(self._writer.converge, pair, plan, prefix, outcome.writes.append)
        if self._twins.concern(pair):
            outcome.finished = await self._with_twins(pair, converge, outcome.writes.append)
        else:
            outcome.finished = await converge()
        self._imports.commit(pair.name)  # our own writes can change a decision, and queue no key
        unproved = outcome.decision is not None and outcome.decision.reason is Reason.UNPROVED
        return outcome.finished and (bool(outcome.writes) or not unproved)

    async def _with_twins(
        self, pair: Pair, converge: Callable[[], Awaitable[bool]], wrote: Callable[[Write], None]
    ) -> bool:
        """Writes the pair's slices with `converge`, and then their twins."""
        twins = self._twins
        await twins.cache.synced.wait()
        in_place = twins.are_in_place(pair)
        try:
            finished = await converge()
        except ApiError as error:
            if error.refused:  # other writes may have been made
                await twins.converge(pair, wrote)
            raise
        finished = await twins.converge(pair, wrote) and finished
        # Now that their first twins exist, the slices can lose the import's label.
        return await converge() if finished and twins.are_in_place(pair) > in_place else finished

    def _deletes_based_on_cached_service(self, pair: Pair) -> bool:
        """Whether the cached Service, which may be outdated, would cause slices to be deleted."""
        decided = self._imports.commit(pair.name)
        slices = self._imports.slices[pair]
        return any(decided.refusal or not is_owned(each, decided.service) for each in slices)
