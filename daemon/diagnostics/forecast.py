"""Predicts the effect of a new mode for a peer, for `drain --dry-run` and `block --dry-run`.

It reads what the daemon has written to the apiserver, and runs the daemon's own policy filter and
routing on that. So it needs no connection to the daemon, and changes nothing in it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec.structs import replace

from clustermesh.read.store.state import State
from daemon.diagnostics.known_peers import find_peer
from daemon.features.status.model import STATUSES, ClusterStatus
from daemon.imports.decision import Decision, Reason, ServiceDecision
from daemon.imports.filters.policy import (
    NO_POLICY,
    PEER_POLICIES,
    Mode,
    Policy,
    effective_policy,
    peer_policy,
    read_policy,
)
from daemon.imports.filters.proof import kept
from daemon.imports.health import Reach
from daemon.imports.pairs import pair_of
from daemon.imports.rules import recorded_rules
from daemon.imports.steering.marks import with_policy
from daemon.imports.steering.routing import Now, Routing
from daemon.local.annotations import LOCAL, TARGET_SLICES
from daemon.local.frontends import Frontend, ready_backends, ready_endpoints
from daemon.local.mesh.drain import of_status
from daemon.local.mesh.peer import PeerStatus
from daemon.local.names import IMPORT_SUFFIX
from daemon.local.opt_in import opt_in
from daemon.local.slices import backends_in, current_slices, with_families
from daemon.local.targets import target_of
from kube.api.client import Client
from kube.cache.selector import selects
from kube.cache.store import Name, name_of, service_of
from kube.errors import ApiError
from kube.mcs import import_of
from kube.types import ENDPOINT_SLICES, SERVICES, EndpointSlice, Service

_ByCluster = Mapping[str, Sequence[EndpointSlice]]


@dataclass
class Forecast:
    """The predicted effect on this cluster's Services, which are listed as NAMESPACE/NAME."""

    is_own_name: bool = False  # the name is this cluster's, so no mode has any effect
    endpoints: int = 0  # the peer's endpoints that are ready or reserves now
    services: int = 0
    spared: list[str] = field(default_factory=list)  # keep the peer's endpoints, having no others
    emptied: list[str] = field(default_factory=list)  # left with no ready endpoint
    narrowed: list[str] = field(default_factory=list)  # left with none for some port or family
    presumed_healthy: list[str] = field(default_factory=list)  # peers that no status reports on


async def forecast(client: Client, cluster: str, mode: Mode, *, declared: bool = False) -> Forecast:
    """Predicts what the slices would show once the peer `cluster` is in that mode.

    With `declared`, `cluster` is the client's own, which would drain itself.

    1. List the slices, Services, policies and peer states.
    2. Decide each Service that has endpoints from the peer again, with the new mode.
    3. Report the Services that would be spared, or would lose their last ready endpoints.
    """
    imported: defaultdict[Name, dict[str, list[EndpointSlice]]] = defaultdict(dict)
    local: defaultdict[Name, list[EndpointSlice]] = defaultdict(list)
    own_name = ""  # known only if this cluster is a source of one of its imports
    for each in (await client.list_all(ENDPOINT_SLICES))[0]:
        if selects(TARGET_SLICES, each.metadata.labels):
            own_name = pair_of(each).cluster if LOCAL in each.metadata.annotations else own_name
            imported[pair_of(each).name].setdefault(pair_of(each).cluster, []).append(each)
        else:
            local[service_of(each)].append(each)
    if cluster == own_name and not declared:
        return Forecast(is_own_name=True)
    every = {name_of(each): each for each in (await client.list_all(SERVICES))[0]}
    services = [s for name, s in every.items() if cluster in imported[name] and _is_target(s)]
    peers = {peer for service in services for peer in imported[name_of(service)]} - {own_name}
    policies = {peer: await _policy(client, peer) for peer in peers - {""}}
    policies[cluster] = policies.get(cluster, NO_POLICY)._replace(mode=mode)
    seen = await _peer_statuses(client)
    states = {peer: each.state for peer, each in seen.items()}
    unreachable = {peer for peer, each in seen.items() if each.pods_unreachable}
    for source in (peers | {own_name}) - {""}:
        joined = await find_peer(client, source)
        status = joined.status if joined else PeerStatus()
        policy = policies.get(source, NO_POLICY)
        policies[source] = effective_policy(policy, of_status(status.drain).reason)
        if status.pods == Reach.UNREACHABLE:
            unreachable.add(source)

    found = Forecast(presumed_healthy=sorted(peers - states.keys()))
    for name, service in sorted({_shown(s, every): with_families(s) for s in services}.items()):
        slices = imported[name_of(service)]
        if not (theirs := [each for each in backends_in(slices[cluster]) if each.ready]):
            continue
        found.endpoints += len(theirs)
        found.services += 1
        own = ready_endpoints(service, current_slices(service, local[name_of(service)]))
        after = _settled(service, slices, own, policies, states, unreachable, own_name)
        left = sum((ready_backends(service, each.backends) for each in after.values()), own)
        if after[cluster].spared:
            found.spared.append(name)
        elif ready_backends(service, theirs).keys() - left.keys():
            (found.narrowed if left else found.emptied).append(name)
    return found


def _is_target(service: Service | None) -> bool:
    return not opt_in(service, True, of_import=bool(service and target_of(service).imported))


def _shown(service: Service, every: Mapping[Name, Service]) -> str:
    """The Service's name as `daemon.local.names.distinct_name` gives it."""
    if (imported := import_of(service)) is None:
        return "/".join(name_of(service))
    return "/".join(imported) + IMPORT_SUFFIX * _is_target(every.get(imported))


def _settled(
    service: Service,
    slices: _ByCluster,
    local: Counter[Frontend],
    policies: Mapping[str, Policy],
    states: Mapping[str, str],
    unreachable: Set[str],
    own_name: str,
) -> dict[str, Decision]:
    """Each cluster's decision once all writes are made and all delays are over."""
    rules = recorded_rules(each for own in slices.values() for each in own)
    decided = ServiceDecision(None, service, rules)
    routing = Routing.from_slices(own_name, service, slices)
    for cluster, own in slices.items():
        policy, state = policies.get(cluster, NO_POLICY), states.get(cluster, State.READY)
        decision = peer_policy(kept(own, Reason.SYNCED), policy, service.metadata.namespace)
        decided.clusters[cluster] = replace(
            with_policy(decision, policy, own),
            connecting=state == State.CONNECTING,
            stale=state not in (State.READY, State.CONNECTING),
            unreachable=cluster in unreachable,
        )
        routing.update_cluster(decided, cluster)
    now = Now(0, datetime.now(UTC))
    routing.route(decided, local, lambda cluster: ready_endpoints(service, slices[cluster]), now)
    routing.route(decided, local, routing.ready.__getitem__, now._replace(monotonic=math.inf))
    return {cluster: routing.steered(service, cluster, own) for cluster, own in slices.items()}


async def _policy(client: Client, cluster: str) -> Policy:
    policy = await client.get(PEER_POLICIES, "", cluster)
    return read_policy(policy.spec, NO_POLICY) if policy else NO_POLICY


async def _peer_statuses(client: Client) -> dict[str, ClusterStatus]:
    """Each peer's state and verdict, from the status object that the daemon wrote last."""
    try:
        statuses, _ = await client.list_all(STATUSES)
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return {}
    statuses.sort(key=lambda each: int(each.metadata.resource_version))
    return {peer.name: peer for each in statuses for peer in each.status.clusters}
