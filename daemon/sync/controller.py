"""Brings one pair's slices in line with the decision for it."""

import asyncio
import time
from dataclasses import dataclass, field
from functools import partial

from clustermesh.mesh import Mesh
from daemon.sync.decision import Action, Decision, Reason, decide
from daemon.sync.guard import CidrGuard
from daemon.sync.local import Local
from daemon.sync.pairs import Pair
from daemon.sync.planner import Planner
from daemon.sync.policy import Policy
from daemon.sync.rivalry import Rivalry
from daemon.sync.triggers import Triggers
from kube.apply import converge
from kube.errors import ApiError
from kube.listeners import Listeners
from kube.queue import WorkQueue
from kube.reconciler import Plan, Write, is_owned


@dataclass(slots=True)
class Outcome:
    """One sync of one pair. `delay` is from a live remote change to its last write."""

    pair: Pair
    decision: Decision | None = None
    writes: list[Write] = field(default_factory=list)
    error: ApiError | None = None
    delay: float | None = None

    @property
    def unproved(self) -> bool:
        return self.decision is not None and self.decision.reason is Reason.UNPROVED


class SyncController:
    """`decide` and `plan` change nothing, and answer on a standby too."""

    def __init__(self, mesh: Mesh, local: Local, guard: CidrGuard, policy: Policy) -> None:
        self.listeners: Listeners[Outcome] = Listeners()
        self.errors: dict[Pair, ApiError] = {}  # of the pairs whose last sync failed
        self.rivalry = Rivalry()
        self._mesh = mesh
        self._local = local
        self._guard = guard
        self._policy = policy
        self._triggers = Triggers(mesh, local, guard, self.rivalry)
        self.pairs = self._triggers.pairs
        self._new_planner = partial(Planner, local, policy.endpoints_per_slice)
        self._planner = self._new_planner()
        self._leading_since = 0.0
        self._until_listed: set[Pair] | None = None  # put off at the start of a term

    @property
    def queue(self) -> WorkQueue[Pair] | None:
        """None on a standby."""
        return self._triggers.queue

    async def lead(self) -> None:
        """Writes until cancelled."""
        queue = WorkQueue(
            "sync",
            self._sync,
            expected=(ApiError,),
            workers=self._policy.workers,
            batch_period=self._policy.batch_period,
        )
        self._leading_since = time.monotonic()
        self._mesh.prove_again()
        self._triggers.use(queue)
        waiting: set[Pair] = set()
        self._until_listed = waiting
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(queue.run())
                group.create_task(queue.resync(self._triggers.reindex, self._policy.resync_period))
                await self._local.slices.relist()
                self._until_listed = None
                self._triggers.revisit(waiting)
        finally:
            self._leading_since = 0
            self._triggers.use(None)
            self._planner = self._new_planner()
            self.errors.clear()

    def decide(self, pair: Pair) -> Decision:
        if reason := self._local.refusal(pair.name):
            return Decision(Action.REMOVE, reason)
        view = self._mesh.views.get(pair.cluster)
        if view is None and self._mesh.is_removed(pair.cluster):
            return Decision(Action.REMOVE, Reason.CLUSTER_REMOVED)
        if view is None:
            return Decision(Action.HOLD, Reason.NO_PEERS)
        decision = decide(
            self._local.services.objects[pair.name],
            view,
            self._local.slices.group(pair),
            leading_since=self._leading_since,
            on_stale=self._policy.on_stale,
        )
        return self._guard.screen(decision)

    def plan(self, pair: Pair, decision: Decision) -> Plan:
        """The writes that the pair's slices still need."""
        return self._new_planner().plan(pair, decision)

    async def _sync(self, pair: Pair) -> None:
        # Our watch may have missed the last leader's writes. Preconditions guard the slices that
        # a plan writes, but where there are several it also counts on what the others hold.
        if self._until_listed is not None and len(self._local.slices.group(pair)) > 1:
            self._until_listed.add(pair)
            return
        outcome = Outcome(pair)
        triggers = self._triggers
        received = triggers.received.pop(pair, None)
        tampered = pair in triggers.tampered
        triggers.tampered.discard(pair)
        failed_before = pair in self.errors
        try:
            if self._rests_on_local_word(pair):
                await self._local.refresh(pair.name)
            finished = await converge(
                self._local.slices,
                pair,
                lambda: self._decide_and_plan(outcome),
                # Neither name can hold a dot, so no two pairs share a prefix.
                prefix=f"{pair.service}.{pair.cluster}.",
                dry_run=self._policy.dry_run,
                wrote=outcome.writes.append,
            )
        except ApiError as error:
            outcome.error = self.errors[pair] = error
            if received is not None:
                triggers.received[pair] = received
            raise
        else:
            self.errors.pop(pair, None)
            if received is not None and finished and outcome.writes:
                outcome.delay = time.monotonic() - received
            elif received is not None and (outcome.unproved or not finished):
                triggers.received[pair] = received
        finally:
            if failed_before:  # what looked foreign may be a write of ours whose answer was lost
                triggers.tampered.discard(pair)
            elif tampered and outcome.writes:
                self.rivalry.reverted(pair)
            self.listeners.notify(outcome)

    def _rests_on_local_word(self, pair: Pair) -> bool:
        """Whether slices would go for what our copy of the Service says, which may be outdated."""
        existing = self._local.slices.group(pair)
        if not existing:
            return False
        if self._local.refusal(pair.name):
            return True
        return not all(is_owned(each, self._local.services.objects[pair.name]) for each in existing)

    def _decide_and_plan(self, outcome: Outcome) -> Plan:
        pair = outcome.pair
        decision = outcome.decision = self.decide(pair)
        self._guard.remember(pair, decision)
        return self._planner.plan(pair, decision)
