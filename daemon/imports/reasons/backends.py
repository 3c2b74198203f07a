"""Findings about a cluster's backends that are left out, or are written but may not work."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set

from clustermesh.formats.records import Backend, Drop, DropReason
from daemon.imports.decision import Decision
from daemon.imports.filters.addresses import Clash
from daemon.imports.filters.pod_ranges import FOREIGN_RANGE
from daemon.imports.filters.policy import Withheld
from daemon.imports.reasons.fixes import drop_fix
from daemon.imports.rules import QUALIFY_HOSTNAMES
from daemon.local import annotations
from daemon.local.slices import usable
from daemon.runtime.findings import (
    Finding,
    Severity,
    counted,
    ok,
    some,
    warning,
)
from kube.mcs import import_of
from kube.reconciler import address_types
from kube.reconciler.endpoints import HintMode, hint_mode
from kube.types import Service

_LEFT_OUT = {
    DropReason.INVALID_ADDRESS,
    DropReason.FORBIDDEN_ADDRESS,
    FOREIGN_RANGE,
    *Clash,
    *Withheld,
}


def withheld(decision: Decision) -> int:
    """How many backends were left out entirely, and not just trimmed of a field."""
    return decision.excluded + sum(drop.reason in _LEFT_OUT for drop in decision.drops)


def backend_findings(service: Service, cluster: str, decision: Decision) -> Iterator[Finding]:
    """The findings about one cluster's IP families, dropped backends, ports and zone hints."""
    kept = usable(service, decision.backends)
    if decision.backends:
        yield _families(service, len(decision.backends) - len(kept), any_kept=bool(kept))
    for reason, drops in _by_reason(decision.drops).items():
        level, effect = (
            (Severity.ERROR, "left out") if reason in _LEFT_OUT else (Severity.WARNING, "trimmed")
        )
        yield Finding(
            "backends", level, reason, _describe(drops, effect), drop_fix(reason, cluster)
        )
    for reason, drops in _by_reason(decision.warnings).items():
        message = _describe(drops, "written despite a clash")
        yield warning("backends", reason, message, drop_fix(reason, cluster))
    if kept and not decision.drops and not decision.warnings:
        yield ok("backends", "none dropped")
    if kept and service.spec.cluster_ip != "None":  # ports and hints concern only proxies
        yield from _ports(service, cluster, kept)
        yield from _hints(service, cluster, kept)


def clash_findings(
    claims: Mapping[str, Sequence[tuple[str, str]]], headless: bool
) -> Iterator[Finding]:
    """Findings about an address or a hostname that several clusters use.

    `claims` has the address and hostname of each endpoint, by cluster.
    """
    addresses: defaultdict[str, set[str]] = defaultdict(set)
    hostnames: defaultdict[str, set[str]] = defaultdict(set)
    for cluster, endpoints in claims.items():
        for address, hostname in endpoints:
            addresses[address].add(cluster)
            if hostname and headless:
                hostnames[hostname].add(cluster)
    if shared := _shared(addresses):
        fix = "Give the clusters separate pod ranges, unless both mean the same backend."
        message = f"one address in several clusters: {shared}"
        yield warning("addresses", "AddressClash", message, fix)
    if shared := _shared(hostnames):
        fix = f"Annotate the Service with {QUALIFY_HOSTNAMES}=true, or rename the Pods."
        message = f"Pods of several clusters share one DNS name: {shared}"
        yield warning("hostnames", "HostnameClash", message, fix)


def _shared(owners: Mapping[str, set[str]]) -> str:
    """Lists some of the keys that have more than one owner; empty if there is none."""
    return some([f"{key} ({some(sorted(by))})" for key, by in owners.items() if len(by) > 1])


def _families(service: Service, left_out: int, any_kept: bool) -> Finding:
    families = address_types(service)
    if not left_out:
        return ok("families", f"the Service takes {' and '.join(families)}")
    missing = "IPv4" if "IPv6" in families else "IPv6"
    message = (
        f"{counted(left_out, f'{missing} backend')} left out: the Service is {families[0]} only"
    )
    target = f"service {service.metadata.name}"
    namespace = service.metadata.namespace
    if import_of(service):  # an edit of its Service would be undone
        fix = "An import has its oldest export's IP families. Make that Service dual-stack."
    elif annotations.supported_families(service):
        both = f"{annotations.IP_FAMILIES}=IPv4,IPv6"
        fix = f"Use both families:\n  kubectl -n {namespace} annotate {target} {both} --overwrite"
    else:
        patch = '{"spec":{"ipFamilyPolicy":"RequireDualStack"}}'
        fix = (
            f"If this cluster has {missing}, use both:\n"
            f"  kubectl -n {namespace} patch {target} -p '{patch}'"
        )
    # A dual-stack Pod has a backend in each family, so if some are kept, no Pod may be missing.
    return Finding(
        "families", Severity.NOTE if any_kept else Severity.ERROR, "FamilyMismatch", message, fix
    )


def _by_reason(drops: Iterable[Drop]) -> dict[str, list[Drop]]:
    groups: defaultdict[str, list[Drop]] = defaultdict(list)
    for drop in drops:
        groups[drop.reason].append(drop)
    return groups


def _describe(drops: Sequence[Drop], effect: str) -> str:
    examples = some([f"{drop.address} ({drop.detail})" for drop in drops], 2)
    return f"{counted(len(drops), 'backend')} {effect}: {examples}"


def missing_ports(service: Service, offered: Set[tuple[str, str]]) -> str:
    """A message that names the Service's ports that are not `offered`; empty if all are."""
    if not (lacking := {(port.name, port.protocol) for port in service.spec.ports} - offered):
        return ""
    wanted, had = (
        some([f"{name or '(unnamed)'}/{protocol}" for name, protocol in sorted(ports)])
        for ports in (lacking, offered)
    )
    return f"no backend has port {wanted}; they have {had or 'no ports'}"


def port_mismatch(service: Service, cluster: str, offered: Set[tuple[str, str]]) -> Finding | None:
    """A finding if the cluster's backends, which have the `offered` ports, lack one."""
    if not (message := missing_ports(service, offered)):
        return None
    message += f": in {cluster}, the port has another name, or its targetPort is wrong"
    fix = (
        f"Proxies match ports by name and protocol, so use the same ones in {cluster}. A "
        "targetPort that is a name must be one of the Pods' ports."
    )
    return warning("ports", "PortMismatch", message, fix)


def _ports(service: Service, cluster: str, backends: Sequence[Backend]) -> Iterator[Finding]:
    offered = {(port.name, port.protocol) for each in backends for port in each.ports}
    yield from filter(None, [port_mismatch(service, cluster, offered)])


def _hints(service: Service, cluster: str, backends: Sequence[Backend]) -> Iterator[Finding]:
    mode = hint_mode(service)
    if mode in (HintMode.NONE, HintMode.SAME_NODE):
        return
    auto = mode is HintMode.AUTO
    bare = [b.address for b in backends if b.ready and not (b.for_zones if auto else b.zone)]
    if bare:
        message = f"no zone hint for {some(bare)}, so kube-proxy ignores all the Service's hints"
        fix = (
            f"Turn on topology mode Auto in {cluster} too, or use spec.trafficDistribution here."
            if auto
            else f"Label the Nodes of {cluster} with topology.kubernetes.io/zone. Cilium publishes "
            "zones from 1.19."
        )
        yield warning("hints", "HintsMissing", message, fix)
