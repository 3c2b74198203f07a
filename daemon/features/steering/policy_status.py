"""Writes each PeerPolicy's status, which `drain` and the other commands wait on."""

from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from daemon.features.steering.summary import Effect, effect_on, summarize
from daemon.imports.decision import Decision, Standing
from daemon.imports.filters.policy import Mode, PeerPolicy, Policy
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.local.names import distinct_name
from daemon.local.services import LocalServices
from daemon.runtime.controller import Controller
from kube.errors import ApiError
from kube.workqueue.urgency import Urgency

_PERIOD_WHILE_APPLYING = 0.5
_PERIOD = 3.0


@dataclass
class _Progress:
    """How far one generation of a policy has been applied to the slices."""

    pending: dict[Pair, str]  # pairs whose slices do not show it yet, with any write error
    changed: set[Pair]  # pairs whose entry in `effects` is outdated
    effects: dict[Pair, Effect] = field(default_factory=dict)


class PolicyStatusController:
    """Writes the status of each PeerPolicy. Its keys are the peers' names."""

    def __init__(
        self,
        peers: Peers,
        local: LocalServices,
        policies: PolicyCache,
        imports: Imports,
        cluster_name: str,
    ) -> None:
        self._peers = peers
        self._local = local
        self._policies = policies
        self._cluster_name = cluster_name
        self._imports = imports
        self._cache = policies.cache
        self._progress: dict[str, _Progress] = {}
        self.controller = Controller(
            "policy-status",
            self._reconcile,
            lambda: [name for _, name in self._cache.objects],
            reset=self._progress.clear,
        )
        policies.listeners.append(self._policy_changed)
        watch = partial(self.controller.watch, urgency=Urgency.LIVE, delay=_PERIOD_WHILE_APPLYING)
        watch(peers.cluster_listeners, lambda peer: [peer] if self._cache.get("", peer) else [])
        watch(self._cache, lambda policy: [policy.metadata.name])

    def slices_synced(
        self, pair: Pair, shown: Decision | None, policy: Policy | None, error: ApiError | None
    ) -> None:
        """Records that the slice controller has synced a pair.

        `shown` is the decision that the slices now hold, or None if the sync did not finish.
        `policy` is the one under which that decision was made.
        """
        if self._cache.get("", pair.cluster) is None or self._imports.is_local(pair.cluster):
            return
        progress = self._progress_of(pair.cluster)
        progress.changed.add(pair)
        delay = _PERIOD
        if pair in progress.pending:
            progress.pending[pair] = str(error or "")
            current = self._policies.of(pair.cluster)
            if shown and policy == current and not _still_drains(current, shown):
                del progress.pending[pair]
            delay = _PERIOD_WHILE_APPLYING if progress.pending else 0
        self._schedule(pair.cluster, delay)

    def _progress_of(self, cluster: str) -> _Progress:
        """The progress of the peer's policy, created on first use.

        Every pair starts as pending, because a new policy or a new leader syncs every pair.
        """
        if cluster not in self._progress:
            imports = self._imports
            # No policy applies to the endpoints that this cluster gives its own imports.
            affected = [] if imports.is_local(cluster) else imports.pairs.of_cluster(cluster)
            pairs = set(filter(imports.needs_reconcile, affected))
            self._progress[cluster] = _Progress(dict.fromkeys(pairs, ""), pairs)
        return self._progress[cluster]

    def _policy_changed(self, cluster: str | None) -> None:
        for each in [cluster] if cluster else list(self._progress):
            self._progress.pop(each, None)
            self._schedule(each)

    def _schedule(self, cluster: str, delay: float = _PERIOD_WHILE_APPLYING) -> None:
        if self._cache.get("", cluster):
            self.controller.add_after(cluster, delay)

    async def _reconcile(self, cluster: str) -> None:
        imports, policy = self._imports, self._cache.get("", cluster)
        if policy is None or ("", cluster) in self._cache.unreadable:
            return
        progress = self._progress_of(cluster)
        if self._is_starting(policy, progress):
            return
        while progress.changed:
            pair = progress.changed.pop()
            progress.effects.pop(pair, None)
            if pair in imports.pairs and imports.needs_reconcile(pair):
                progress.effects[pair] = effect_on(imports, pair)
        status = summarize(
            policy,
            self._peers.views.get(cluster),
            progress.effects,
            progress.pending,
            shown=lambda pair: "/".join(distinct_name(self._local, pair.name)),
            unreadable=self._policies.of(cluster).unreadable,
            local_cluster=self._cluster_name,
        )
        if status != policy.status:
            try:
                await self._cache.patch(policy, replace(policy, status=status), "status")
            except ApiError as error:
                if not error.outdated:  # else the watch is about to bring the new version
                    raise

    def _is_starting(self, policy: PeerPolicy, progress: _Progress) -> bool:
        """Whether the policy was applied before a restart, and we are still catching up.

        A status written now would wrongly say that the policy is not in force.
        """
        if policy.status.observed_generation != policy.metadata.generation:
            return False
        view, imports = self._peers.views.get(policy.metadata.name), self._imports
        if view and view.problem and not view.failing:
            return True
        if progress.pending and not any(progress.pending.values()):
            return True
        # Until the peer has confirmed a record, its decision cannot tell what is withheld.
        changed = (pair for pair in progress.changed if pair in imports.pairs)
        return any(imports.decision_for(pair).connecting for pair in changed)


def _still_drains(policy: Policy, decision: Decision) -> bool:
    return policy.mode is Mode.DRAINED and decision.standing is Standing.LEAVING
