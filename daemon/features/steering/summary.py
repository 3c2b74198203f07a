"""Computes a PeerPolicy's status from its effect on each of the peer's Services."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from clustermesh.read.store.view import UNCONFIGURED, View
from daemon.imports.decision import Reason
from daemon.imports.filters.policy import PeerPolicy, PeerPolicyStatus, Withheld, WithheldTally
from daemon.imports.filters.policy_cache import OWN_CLUSTER
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.local.slices import is_ready
from daemon.local.steered import is_reserve
from daemon.runtime.findings import counted
from kube.conditions import Verdict, conditions

_MOST_NAMED = 1000


class Effect(NamedTuple):
    """A PeerPolicy's effect on one Service: the peer's ready, reserve and withheld endpoints."""

    ready: int
    reserves: int
    withheld: Mapping[str, int]  # by reason
    spared: bool


def effect_on(imports: Imports, pair: Pair) -> Effect:
    decision = imports.decision_for(pair)
    endpoints = [endpoint for each in imports.slices[pair] for endpoint in each.endpoints]
    ready = sum(is_ready(endpoint.conditions) for endpoint in endpoints)
    withheld = Counter[str](d.reason for d in decision.drops if isinstance(d.reason, Withheld))
    if decision.reason in (Reason.BLOCKED, Reason.NAMESPACE_DENIED) and decision.excluded:
        withheld[decision.reason] = decision.excluded
    spared = bool(ready) and decision.spared
    return Effect(ready, sum(map(is_reserve, endpoints)), withheld, spared)


def summarize(
    policy: PeerPolicy,
    view: View | None,
    effects: Mapping[Pair, Effect],
    pending: Mapping[Pair, str],
    *,
    shown: Callable[[Pair], str],
    unreadable: str,
    local_cluster: str,
) -> PeerPolicyStatus:
    """The status that the policy should have.

    `pending` has the pairs whose slices do not show the policy yet, each with any write error.
    `shown` gives the name by which people know a pair's Service.
    `unreadable` says why the policy cannot be read, and is empty if it can.
    """
    cluster = policy.metadata.name
    totals: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for pair in sorted(pair for pair, effect in effects.items() if effect.withheld):
        for reason, count in effects[pair].withheld.items():
            totals[reason] += count
            examples.setdefault(reason, shown(pair))
    spared = sorted(shown(pair) for pair, effect in effects.items() if effect.spared)
    in_force = _in_force(unreadable, pending, shown)
    exists = (True, "PeerConfigured", "this cluster has such a peer")
    if cluster == local_cluster:
        exists = (False, OWN_CLUSTER, f"{cluster} is this cluster, so the policy has no effect")
    elif view is None:
        exists = (False, "NoSuchPeer", f"this cluster has no peer named {cluster}")
    before = policy.status
    return PeerPolicyStatus(
        observed_generation=policy.metadata.generation
        if in_force[0]
        else before.observed_generation,
        peer=str(view.state) if view else UNCONFIGURED,
        services=len(effects),
        pending_services=len(pending),
        ready_endpoints=sum(effect.ready for effect in effects.values()),
        reserve_endpoints=sum(effect.reserves for effect in effects.values()),
        withheld_endpoints=totals.total(),
        withheld=tuple(WithheldTally(str(r), totals[r], examples[r]) for r in sorted(totals)),
        spared_services=len(spared),
        spared=tuple(spared[:_MOST_NAMED]),
        conditions=conditions({"InForce": in_force, "PeerExists": exists}, before.conditions),
    )


def _in_force(
    unreadable: str, pending: Mapping[Pair, str], shown: Callable[[Pair], str]
) -> Verdict:
    if unreadable:
        return False, "PolicyUnreadable", f"no endpoint is added, because {unreadable}"
    if failed := min((pair for pair, error in pending.items() if error), default=None):
        return False, "WriteFailed", f"{shown(failed)}: {pending[failed]}"[:1024]
    if pending:
        example = shown(min(pending))
        return False, "Applying", f"{counted(len(pending), 'Service')} to go, such as {example}"
    return True, "Applied", "the slices show this policy"
