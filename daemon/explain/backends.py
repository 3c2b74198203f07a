"""Which of a cluster's backends are left out, and which are written but may not work."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from clustermesh.records import Backend, Drop, DropReason
from daemon import annotations
from daemon.explain.fixes import drop_fix
from daemon.explain.steps import Level, Step, counted, passed, some
from daemon.sync.decision import Decision
from daemon.sync.guard import Clash
from kube.reconciler import address_types
from kube.reconciler.endpoints import HintMode, hint_mode
from kube.types import Service

_WHOLE = {DropReason.INVALID_ADDRESS, DropReason.FORBIDDEN_ADDRESS, *Clash}


def usable(service: Service, backends: Iterable[Backend]) -> list[Backend]:
    """Those of a family that the Service has."""
    families = address_types(service)
    return [each for each in backends if ("IPv6" if ":" in each.address else "IPv4") in families]


def withheld(decision: Decision) -> int:
    """How many backends were left out whole."""
    return sum(drop.reason in _WHOLE for drop in decision.drops)


def backend_steps(service: Service, cluster: str, decision: Decision) -> Iterator[Step]:
    kept = usable(service, decision.backends)
    if decision.backends:
        yield _families(service, len(decision.backends) - len(kept), any_kept=bool(kept))
    for reason, drops in _by_reason(decision.drops).items():
        level, fate = (Level.ERROR, "left out") if reason in _WHOLE else (Level.WARNING, "trimmed")
        yield Step("backends", level, reason, _describe(drops, fate), drop_fix(reason, cluster))
    for reason, drops in _by_reason(decision.warnings).items():
        detail = _describe(drops, "written despite a clash")
        yield Step("backends", Level.WARNING, reason, detail, drop_fix(reason, cluster))
    if kept and not decision.drops and not decision.warnings:
        yield passed("backends", "none dropped")
    if kept and service.spec.cluster_ip != "None":  # the rest concerns only proxies
        yield from _ports(service, cluster, kept)
        yield from _hints(service, cluster, kept)


def clash_steps(claims: Mapping[str, Sequence[tuple[str, str]]], headless: bool) -> Iterator[Step]:
    """`claims` has the address and hostname of each endpoint, by cluster."""
    addresses: defaultdict[str, set[str]] = defaultdict(set)
    hostnames: defaultdict[str, set[str]] = defaultdict(set)
    for cluster, endpoints in claims.items():
        for address, hostname in endpoints:
            addresses[address].add(cluster)
            if hostname and headless:
                hostnames[hostname].add(cluster)
    if shared := _shared(addresses):
        fix = "Give the clusters separate pod ranges, unless both mean the same backend."
        detail = f"one address in several clusters: {shared}"
        yield Step("addresses", Level.WARNING, "AddressClash", detail, fix)
    if shared := _shared(hostnames):
        fix = "Give the StatefulSet, or the Pods' hostnames, a different name in each cluster."
        detail = f"DNS gives one name the Pods of several clusters: {shared}"
        yield Step("hostnames", Level.WARNING, "HostnameClash", detail, fix)


def _shared(owners: Mapping[str, set[str]]) -> str:
    return some([f"{key} ({some(sorted(by))})" for key, by in owners.items() if len(by) > 1])


def _families(service: Service, left_out: int, any_kept: bool) -> Step:
    families = address_types(service)
    if not left_out:
        return passed("families", f"the Service takes {' and '.join(families)}")
    missing = "IPv4" if "IPv6" in families else "IPv6"
    detail = (
        f"{counted(left_out, f'{missing} backend')} left out: the Service is {families[0]} only"
    )
    target = f"service {service.metadata.name}"
    kubectl = f"\n  kubectl -n {service.metadata.namespace}"
    if annotations.supported_families(service):
        both = f"{annotations.IP_FAMILIES}=IPv4,IPv6"
        fix = f"Take both:{kubectl} annotate {target} {both} --overwrite"
    else:
        patch = '{"spec":{"ipFamilyPolicy":"RequireDualStack"}}'
        fix = f"If this cluster has {missing}, take both:{kubectl} patch {target} -p '{patch}'"
    # A dual-stack Pod has a backend in each family, so with some kept, none need be lost.
    return Step("families", Level.NOTE if any_kept else Level.ERROR, "FamilyMismatch", detail, fix)


def _by_reason(drops: Iterable[Drop]) -> dict[str, list[Drop]]:
    groups: defaultdict[str, list[Drop]] = defaultdict(list)
    for drop in drops:
        groups[drop.reason].append(drop)
    return groups


def _describe(drops: Sequence[Drop], fate: str) -> str:
    examples = some([f"{drop.address} ({drop.detail})" for drop in drops], 2)
    return f"{counted(len(drops), 'backend')} {fate}: {examples}"


def _ports(service: Service, cluster: str, backends: Sequence[Backend]) -> Iterator[Step]:
    offered = {(port.name, port.protocol) for each in backends for port in each.ports}
    if lacking := {(port.name, port.protocol) for port in service.spec.ports} - offered:
        wanted, had = (
            some([f"{name or '(unnamed)'}/{protocol}" for name, protocol in sorted(ports)])
            for ports in (lacking, offered)
        )
        detail = f"no backend has port {wanted}; they have {had or 'no ports'}"
        fix = f"Proxies match ports by name and protocol. Use the same ones here and in {cluster}."
        yield Step("ports", Level.WARNING, "PortMismatch", detail, fix)


def _hints(service: Service, cluster: str, backends: Sequence[Backend]) -> Iterator[Step]:
    mode = hint_mode(service)
    if mode is HintMode.NONE:
        return
    auto = mode is HintMode.AUTO
    bare = [b.address for b in backends if b.ready and not (b.for_zones if auto else b.zone)]
    if bare:
        detail = f"no zone hint for {some(bare)}, so kube-proxy ignores all the Service's hints"
        fix = (
            f"Turn on topology mode Auto in {cluster} too, or use spec.trafficDistribution here."
            if auto
            else f"Label the Nodes of {cluster} with topology.kubernetes.io/zone. Cilium publishes "
            "zones from 1.19."
        )
        yield Step("hints", Level.WARNING, "HintsMissing", detail, fix)
