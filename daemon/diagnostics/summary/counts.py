"""Counts the endpoints in one Service's slices, and compares their ports. It does no I/O."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from daemon.imports.reasons.backends import port_mismatch
from daemon.local.frontends import Frontend, frontends_of, served_frontends
from daemon.local.slices import ports_of
from daemon.local.steered import is_reserve
from daemon.runtime.findings import Finding, about, some, warning
from kube.types import EndpointSlice, Service

Slices = Mapping[str, Sequence[EndpointSlice]]  # by source cluster


class Counts(NamedTuple):
    """A Service's ready endpoints. A Pod with an address in each IP family counts once."""

    ready: int  # for the port that has the fewest
    by_cluster: Mapping[str, int]  # for that cluster's best port
    same_ports: bool  # every slice has the same ports, and those serve all of the Service's


def count(service: Service, slices: Slices) -> Counts:
    # The clusters' slices mostly have the same ports, so each set of ports is looked at only once.
    served: dict[object, frozenset[Frontend]] = {}
    totals = dict.fromkeys(frontends_of(service), 0)
    by_cluster = {}
    for cluster, own in slices.items():
        counts: dict[Frontend, int] = {}
        for each in own:
            if not each.endpoints:
                continue
            if (frontends := served.get(key := (each.address_type, each.ports))) is None:
                frontends = served[key] = served_frontends(service, key[0], ports_of(each))
            ready = len([e for e in each.endpoints if e.conditions.ready is not False])
            for frontend in frontends:
                counts[frontend] = counts.get(frontend, 0) + ready
                totals[frontend] += ready
        by_cluster[cluster] = max(counts.values(), default=0)
    by_port: dict[object, int] = {}
    for frontend, total in totals.items():
        by_port[frontend.port] = max(by_port.get(frontend.port, 0), total)
    same = len(served) <= 1 and all(len(each) == len(totals) for each in served.values())
    # A headless Service's clients need only an address.
    return Counts(by_port.get(None, min(by_port.values(), default=0)), by_cluster, same)


def has_reserve(slices: Sequence[EndpointSlice]) -> bool:
    return any(is_reserve(endpoint) for each in slices for endpoint in each.endpoints)


def port_problems(service: Service, slices: Slices) -> list[Finding]:
    """A finding for each cluster whose endpoints lack one of the Service's ports."""
    if service.spec.cluster_ip == "None":
        return []
    found = []
    for cluster, own in slices.items():
        if offered := [ports_of(each) for each in own if each.endpoints]:
            mismatch = port_mismatch(service, cluster, set().union(*offered))
            found += [about(cluster, mismatch)] if mismatch else []
    return found


def odd_target_port(service: Service, slices: Slices) -> Finding | None:
    """A finding if the clusters send one port of the Service to different ports of their Pods.

    That is allowed, but it is the only sign of a wrong number, since no backend is ever dialled.
    """
    for port in service.spec.ports:
        users: defaultdict[int, list[str]] = defaultdict(list)
        for cluster, own in slices.items():
            offered = (p for each in own if each.endpoints for p in each.ports)
            numbers = {p.port for p in offered if p.port and (p.name or "") == port.name}
            if len(numbers) == 1:  # a rollout may be changing it
                users[numbers.pop()].append(cluster)
        if len(users) > 1:
            ranked = sorted(users.items(), key=lambda each: (len(each[1]), each[0]))
            (odd, few), (usual, most) = ranked[0], ranked[-1]
            message = (
                f"the targetPort of port {port.name or port.port} is {odd} in {some(sorted(few))}, "
                f"but {usual} in {some(sorted(most))}"
            )
            fix = "Check in each cluster that the Pods listen on the Service's targetPort."
            suspect = few[0] if len(few) == 1 and len(most) > 1 else ""
            return about(suspect, warning("ports", "TargetPortDiffers", message, fix))
    return None
