"""Findings about what policies, verdicts and failover tiers do to a Service's endpoints."""

from collections.abc import Iterator

from daemon.imports.decision import Decision, Reason, Standing
from daemon.imports.filters.policy import Policy
from daemon.imports.pairs import Pair
from daemon.imports.rules import FAILOVER, LOCAL_NAME, Rules
from daemon.imports.steering.routing import FAILBACK_DELAY, Routing
from daemon.imports.steering.tiers import LOCAL
from daemon.runtime.findings import RUN_DOCTOR, Finding, counted, failure, note, ok, some, warning

_NO_ANSWER = "its Pods do not answer our probes"
_CHECK_THE_ROUTE = "Check the route and the firewalls between the clusters' Pods:" + RUN_DOCTOR


def unreadable_policies(cause: str) -> Finding:
    message = f"{cause}, and a policy may exist, so no endpoint is added"
    fix = "Upgrade the chart, or add that permission to the daemon's ClusterRole:" + RUN_DOCTOR
    return failure("policy", "PolicyUnreadable", message, fix)


def exclusion_finding(pair: Pair, decision: Decision, policy: Policy, rules: Rules) -> Finding:
    """Why the Service gets nothing from the cluster, for a reason in `EXCLUSIONS`."""
    subject, cluster = "policy", pair.cluster
    if decision.reason is Reason.BLOCKED:
        cause = f"it is {policy.described}"
        fix = f"To import from it again:\n  clustermesh-sync unblock {cluster}"
    elif decision.reason is Reason.NAMESPACE_DENIED:
        cause = f"its PeerPolicy does not allow namespace {pair.namespace}"
        fix = f"To import it, change spec.namespaces:\n  kubectl edit peerpolicy {cluster}"
    elif decision.reason is Reason.NODE_LOCAL:
        cause = "the Service's internalTrafficPolicy is Local, so clients use only their own Node"
        fix = "To use other clusters, set internalTrafficPolicy to Cluster."
    else:
        subject, cause = "tier", f'it is in no tier of "{rules.text}"'
        fix = f"To import it, add {cluster} or * to the Service's annotation {FAILOVER}."
    left_out = f": {counted(decision.excluded, 'backend')} left out" if decision.excluded else ""
    return note(subject, decision.reason, cause + left_out, fix)


def standing_finding(
    cluster: str, decision: Decision, policy: Policy, routing: Routing
) -> Finding | None:
    """Why the cluster's ready endpoints take no traffic, or do despite a drain or a verdict."""
    standing, drained = decision.standing, policy.described
    if standing is Standing.DRAINED:
        message = (
            f"it is {drained}, so its endpoints are reserves{_grace(decision, routing, cluster)}"
        )
        own = policy.declared and cluster != routing.cluster_name
        fix = f"To use them again:\n  clustermesh-sync undrain {cluster}"
        return note("policy", standing, message, fix + f" --context {cluster}" * own)
    if standing is Standing.UNREACHABLE:
        message = f"{_NO_ANSWER}, so its endpoints are reserves that do not serve"
        return warning("pods", standing, message, _CHECK_THE_ROUTE)
    if decision.unreachable and any(each.ready for each in decision.backends):
        if standing is Standing.LEAVING:
            message = f"{_NO_ANSWER}; its endpoints become reserves once others are in the slices"
            return warning("pods", Standing.UNREACHABLE, message, _CHECK_THE_ROUTE)
        message = f"{_NO_ANSWER}, but it has the Service's last ready endpoints"
        message += f"{_only_for(routing, [cluster])}, which stay in use"
        return failure("pods", Standing.UNREACHABLE_SPARED, message, _CHECK_THE_ROUTE)
    if decision.spared:
        message = f"it is {drained}, but has the Service's last ready endpoints"
        message += f"{_only_for(routing, [cluster])}, which stay in use"
        return warning(
            "policy", standing, message, "Run the Service's Pods in another cluster too."
        )
    if standing is Standing.RESERVE:
        return note("tier", standing, "its tier is not needed, so its endpoints are reserves")
    if standing is Standing.LEAVING:
        message = (
            "no longer needed; its endpoints become reserves once their replacements are in the "
            f"slices (after a failover, once those have been ready for {FAILBACK_DELAY:g} s)"
        )
        return note("tier", standing, message)
    return None


def _grace(decision: Decision, routing: Routing, cluster: str) -> str:
    """A suffix that says whether a drained cluster's reserves still serve."""
    if routing.placements[cluster].stopped:
        return " that do not serve"
    return f", which serve for a grace period of {decision.grace_period:g} s"


def tier_findings(routing: Routing) -> Iterator[Finding]:
    """A finding for each failover tier: its clusters, whether it is in use, and why."""
    rules = routing.rules
    if not rules.order:
        return
    yield ok("failover", f"{rules.text}, until {counted(rules.min_ready, 'endpoint')} ready")
    before = 0
    for number, (names, members) in enumerate(zip(rules.order, routing.tiers, strict=True), 1):
        # This cluster is listed once, under its own name if we steer its endpoints.
        steered = routing.cluster_name in routing.offered and not routing.ready[LOCAL]
        supplies = some([_supply(routing, c) for c in members if c != LOCAL or not steered], 6)
        if not routing.local_listed and before:
            why = "the local endpoints are being listed"
        elif before >= rules.min_ready and (frontends := _only_for(routing, members)):
            why = f"needed{frontends}"
        elif before >= rules.min_ready:
            why = f"not needed, as earlier tiers have {before} ready"
        else:
            why = f"needed, as earlier tiers have {before} ready" if number > 1 else "preferred"
        state = "in use" if routing.in_use.intersection(members) else "not in use"
        if LOCAL in members and LOCAL not in routing.in_use and not steered:
            state = "not in use, but local endpoints always take traffic"
        message = f"{', '.join(names)}: {state}; {why} ({supplies or 'no cluster publishes it'})"
        yield ok(f"tier {number}", message)
        supplied = (routing.supply(cluster) for cluster in members)
        before += sum(supply.counted for supply in supplied if not supply.drained)


def _only_for(routing: Routing, clusters: list[str]) -> str:
    """A suffix such as " for IPv6", if the clusters are needed for only some of the frontends."""
    needed = [
        str(frontend)
        for frontend, route in routing.routes.items()
        if any(
            routing.ready[c][frontend]
            for c in route.in_use.intersection(clusters) - route.leaving.keys()
        )
    ]
    served = set().union(*routing.ready.values())
    return f" for {some(needed)}" if 0 < len(needed) < len(served) else ""


def _supply(routing: Routing, cluster: str) -> str:
    supply = routing.supply(cluster)
    if cluster == LOCAL and not routing.local_listed:
        return f"{LOCAL_NAME} is being listed"
    faults = {"drained": supply.drained, "unreachable": supply.unreachable, "stale": supply.stale}
    remark = next((f" but is {word}" for word, applies in faults.items() if applies), "")
    return f"{cluster or LOCAL_NAME} has {supply.ready} ready{remark}"
