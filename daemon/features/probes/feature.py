"""Declares the probes feature: its task, Events, metrics, permissions and what cleanup removes."""

import resource
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import structlog
from prometheus_client.core import CounterMetricFamily

from daemon.features.probes.memory import Memory, leftovers
from daemon.features.probes.prober import Prober
from daemon.features.probes.reasons import OWN_CLUSTER_FIX
from daemon.imports.filters.guard import AddressGuard
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.health import PodNetwork, Reach
from daemon.imports.peers import Peers
from daemon.local.own_pods import OwnPods
from daemon.runtime.caches import Caches
from daemon.runtime.feature import Feature
from daemon.runtime.findings import RUN_DOCTOR, Finding, warning
from daemon.runtime.metrics import Labelled
from daemon.runtime.serving.address import split_address
from kube.events import Recorder
from kube.types import Object

_WHEN_OFF = "a new leader forgets which peers are unreachable"
_EVENT_REASONS = {
    Reach.NOT_PROBED: "PodsNotProbed",
    Reach.NEVER_ANSWERED: "PodsNeverAnswered",
    Reach.REACHABLE: "PodsReachable",
    Reach.UNREACHABLE: "PodsUnreachable",
}

log = structlog.get_logger()


def feature(
    caches: Caches,
    peers: Peers,
    policies: PolicyCache,
    guard: AddressGuard,
    events: Recorder,
    peer_object: Callable[[str], Object | None],
    *,
    cluster_name: str,
    probe_address: str,
    lease_name: str,
    lease_namespace: str | None,
    dry_run: bool,
) -> Feature:
    namespace, name = lease_namespace or caches.client.credentials.namespace, f"{lease_name}-probes"
    memory, own_pods = Memory(caches, namespace, name), OwnPods(caches, namespace)
    own_address = probe_address and split_address(probe_address).host
    prober = Prober(peers, policies, guard, own_pods, cluster_name, own_address, memory)

    def announce(cluster: str, network: PodNetwork) -> None:
        is_fault = network.reach in (Reach.UNREACHABLE, Reach.NEVER_ANSWERED)
        facts = {"cluster": cluster, "verdict": network.reach, "cause": network.cause}
        (log.warning if is_fault else log.info)("Pod network changed", **facts)
        # With the time in it, no change is taken for the repeat of an earlier Event.
        at = time.strftime("%H:%M:%S UTC", time.gmtime(network.since))
        message = f"Pod network of {cluster} at {at}: {network.reach}"
        message += f": {network.cause}. {network.fix}".rstrip() if network.cause else ""
        peer = peer_object(cluster)
        about = (peer, "clustermesh-sync.dev/v1alpha1") if peer else (memory.config_map, "v1")
        record = events.warn if is_fault else events.note
        record(about[0], _EVENT_REASONS[network.reach], message, about[1], cluster)

    async def run() -> None:
        _allow_more_files()
        await prober.run()

    prober.listeners.append(announce)
    return Feature(
        name="probes",
        leader_tasks={"prober": run},
        controllers=[] if dry_run else [memory.controller],
        collectors=_collectors(peers, prober),
        problems=partial(_problems, memory, prober),
        permissions=[memory.permission._replace(namespace=lease_namespace)],
        when_off=_WHEN_OFF,
        leftovers=partial(leftovers, caches.client, lease_namespace, name),
    )


def _allow_more_files() -> None:
    """Raises the soft limit on open files, often 1,024: each silent peer takes eight sockets."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _problems(memory: Memory, prober: Prober) -> Iterator[Finding]:
    if prober.is_blind:
        message = "no Pod of ours in this cluster answers probes, so no peer can become unreachable"
        yield warning("probes", "OwnPodsSilent", message, OWN_CLUSTER_FIX)
    errors = iter(memory.controller.errors.values())
    cause = "we may not read it" if memory.cache.denied else next(errors, None)
    if cause and memory.wanted():
        name = memory.config_map.metadata.name
        message = f"cannot store the verdicts in the ConfigMap {name} ({cause}), so {_WHEN_OFF}"
        fix = "Upgrade the chart. This lists what is missing:" + RUN_DOCTOR
        yield warning("probes", "VerdictsNotStored", message, fix)


def _collectors(peers: Peers, prober: Prober) -> list[Labelled]:
    def networks() -> list[tuple[str, PodNetwork]]:
        return [(cluster, peers.health.pod_network(cluster)) for cluster in peers.views]

    return [
        Labelled(
            "remote_cluster_pod_network",
            "Always 1. The label gives the verdict of the probes on its Pod network.",
            ("target_cluster", "verdict"),
            lambda: {(cluster, each.reach): 1 for cluster, each in networks()},
        ),
        Labelled(
            "remote_cluster_pod_network_changes",
            "Changes of that verdict.",
            ("target_cluster",),
            lambda: {(cluster,): prober.changes[cluster] for cluster in peers.views},
            CounterMetricFamily,
        ),
        Labelled(
            "remote_cluster_probe_round_trip_seconds",
            "The round-trip time of the last probe, while its Pods are reachable.",
            ("target_cluster",),
            lambda: {
                (cluster,): each.round_trip
                for cluster, each in networks()
                if each.round_trip is not None and each.reach is Reach.REACHABLE
            },
        ),
    ]
