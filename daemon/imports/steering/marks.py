"""The annotations in which a cluster's slices record its policy, for after a restart."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from daemon.imports.decision import Decision
from daemon.imports.filters.policy import Mode, Policy
from daemon.imports.rules import parse_percent
from kube.types import EndpointSlice

DRAINED = "clustermesh-sync.dev/drained"
GRACE_FROM = "clustermesh-sync.dev/grace-period-from"
POLICY_SHARE = "clustermesh-sync.dev/policy-share"


def marks_of(decision: Decision) -> dict[str, str | None]:
    """The annotations for the decision's slices. None removes one."""
    start = decision.grace_from
    return {
        DRAINED: "true" if decision.drained else None,
        GRACE_FROM: start.isoformat(timespec="milliseconds") if start else None,
        POLICY_SHARE: str(decision.policy_share) if decision.policy_share else None,
    }


def with_policy(decision: Decision, policy: Policy, slices: Sequence[EndpointSlice]) -> Decision:
    """Adds the cluster's drain and share to the decision. An unreadable policy ends neither."""
    drained, share = policy.mode is Mode.DRAINED, policy.share
    if policy.unreadable:
        drained = drained or marked_drained(slices)
        with suppress(ValueError):
            share = share or min(map(parse_percent, _values(slices, POLICY_SHARE)), default=None)
    if not (drained or share):
        return decision
    return replace(decision, drained=drained, grace_period=policy.grace_period, policy_share=share)


def marked_drained(slices: Iterable[EndpointSlice]) -> bool:
    return any(DRAINED in each.metadata.annotations for each in slices)


def marked_grace_from(slices: Iterable[EndpointSlice]) -> datetime | None:
    """When the grace period began. None if the slices have no time that can be read."""
    with suppress(ValueError, OverflowError):
        return min(datetime.fromisoformat(t).astimezone(UTC) for t in _values(slices, GRACE_FROM))
    return None


def _values(slices: Iterable[EndpointSlice], key: str) -> Iterator[str]:
    return (each.metadata.annotations[key] for each in slices if key in each.metadata.annotations)
