"""Builds and runs the daemon and the DNS server, and wires up their features."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

import structlog

from clustermesh.peers.config_dir import ConfigDir
from clustermesh.peers.kvstoremesh import KvStoreMeshSecret
from clustermesh.peers.source import PeerSource
from clustermesh.read.mesh import Mesh
from daemon.diagnostics.cilium import USUAL_NAMESPACE, cilium_runs_mcs, warn_of_cilium_sync
from daemon.diagnostics.explain.explainer import Explainer
from daemon.diagnostics.explain.replica import Replica
from daemon.features.peers import feature as peers_feature
from daemon.features.slices import feature as slices_feature
from daemon.features.slices.controller import SliceController
from daemon.features.slices.findings import write_problems
from daemon.features.slices.twins import Twins
from daemon.features.status.clusters import SliceProgress
from daemon.features.status.controller import StatusController
from daemon.features.steering import feature as steering
from daemon.features.steering.policy_status import PolicyStatusController
from daemon.imports.drains import DrainTracker
from daemon.imports.filters import guard
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.health import WITHOUT_PROBES
from daemon.imports.imports import Imports
from daemon.imports.peers import Peers
from daemon.imports.reasons.pair import PairReasons
from daemon.imports.settings import ImportSettings
from daemon.local.endpoints import LocalEndpoints
from daemon.local.service_imports import ServiceImports
from daemon.local.services import LocalServices
from daemon.runtime import builtin, manager
from daemon.runtime.caches import Caches
from daemon.runtime.feature import Feature, Permission
from daemon.runtime.identity import is_predecessor, new_identity
from daemon.runtime.serving import answer
from daemon.runtime.supervisor import Supervisor
from daemon.settings import DnsSettings, Settings
from kube.api.client import Client
from kube.api.throttle import Throttle
from kube.credentials import kubeconfig_credentials
from kube.events import Recorder
from kube.lease import REQUEST_TIMEOUT, Elector

if TYPE_CHECKING:
    from daemon.local.mesh.peer_source import JoinedPeers

log = structlog.get_logger()


async def run(settings: Settings) -> None:
    """Runs the daemon until cancelled. Raises CredentialsError, at the start only."""
    credentials = kubeconfig_credentials(settings.kubeconfig, settings.context)
    throttle, supervisor = Throttle(settings.k8s_client_qps), Supervisor()

    def may_write() -> bool:
        return supervisor.leading() and not settings.dry_run

    async with (
        Client(credentials, throttle=throttle, may_write=may_write) as client,
        Client(
            credentials, throttle=throttle, unthrottled=True, timeout=REQUEST_TIMEOUT
        ) as for_lease,
        features(settings, caches := Caches(client), supervisor) as built,
    ):
        if settings.elects:
            lease = settings.lease_namespace or client.credentials.namespace, settings.lease_name
            us = new_identity(job="/".join((client.credentials.server, *lease)))
            supervisor.elector = Elector(for_lease, *lease, us, partial(is_predecessor, of=us))
        supervisor.tasks["cilium-config"] = partial(
            warn_of_cilium_sync, client, settings.cilium_namespace
        )
        facts = {"apiserver": client.credentials.server, "dry_run": settings.dry_run}
        log.info("starting", cluster_name=settings.cluster_name, **facts)
        try:
            await manager.run(
                built, supervisor, caches, settings.http_address, settings.resync_period
            )
        finally:
            log.info("stopping; slices stay in place")


@asynccontextmanager
async def features(
    settings: Settings, caches: Caches, supervisor: Supervisor
) -> AsyncIterator[list[Feature]]:
    """Builds each feature that is turned on, without starting it. The others are not imported."""
    imported = ServiceImports(caches) if settings.clustermesh_enable_mcs_api else None
    local = LocalServices(caches, settings.clustermesh_default_global_namespace, imported)
    local_endpoints, policies = LocalEndpoints(caches), PolicyCache(caches)
    address_guard = guard.AddressGuard(caches, settings.on_cidr_overlap)
    directory = ConfigDir(settings.clustermesh_config, settings.cluster_name)
    joined = _joined_peers(settings, caches, directory) if settings.mesh else None
    mesh = _mesh(settings, local, joined or directory)
    peers = Peers(mesh, supervisor.term_listeners)
    choices = ImportSettings(
        settings.cluster_name, settings.on_stale, settings.affinity_as_failover
    )
    imports = Imports(caches, peers, local, local_endpoints, policies, address_guard, choices)
    supervisor.term_listeners.append(lambda _: imports.reset())
    # The mesh decodes only the records that a local Service asks for.
    local.record_listeners.append(mesh.reconsider)
    peers.export_listeners.append(lambda _cluster, name, _urgency: local.remember_import(name))
    mesh.imported = peers_feature.LocalImports(caches, local, imports)
    reasons, events = PairReasons(peers, local, policies, imports), Recorder(caches.client)
    twins = Twins(caches, local, imports, dry_run=settings.dry_run)
    slices = SliceController(
        peers,
        local,
        policies,
        imports,
        local_endpoints,
        twins,
        per_slice=settings.clustermesh_endpoints_per_slice,
        workers=settings.clustermesh_concurrent_service_endpoint_syncs,
        batch_period=settings.clustermesh_endpoint_updates_batch_period,
        dry_run=settings.dry_run,
    )
    verbs, name = ("get", "create", "update"), settings.lease_name
    lease = Permission("coordination.k8s.io", "leases", verbs, name, settings.lease_namespace)
    built = [
        peers_feature.feature(mesh, peers, supervisor),
        slices_feature.feature(caches.client, local, imports, slices, twins),
        builtin.election(supervisor, lease if settings.elects else None, settings.dry_run),
        answer.feature(settings.probe_address),
    ]
    if settings.probe_peers:
        built.append(_probes(settings, caches, peers, policies, address_guard, events, joined))
    else:
        peers.health.default = WITHOUT_PROBES
    if joined:
        from daemon.features.peers.drains import DeclaredDrains
        from daemon.features.peers.joined import features as joined_features

        drains = DeclaredDrains(joined, peers, local, DrainTracker(peers, imports))
        built += joined_features(
            joined, mesh, peers, drains, address_guard, events, settings.dry_run
        )
    if settings.mirror_endpoints:
        from daemon.features.mirror.controller import MirrorController

        built.append(MirrorController(caches, events, dry_run=settings.dry_run).feature)
    if settings.clustermesh_enable_mcs_api:
        built.append(
            _mcs(settings, caches, peers, local, policies, imports, slices, supervisor.leading)
        )
    steering_feature = partial(steering.feature, peers, local, policies, imports, events)
    if settings.dry_run:
        built += [guard.FEATURE, steering_feature(None)]
    else:
        cluster, progress = settings.cluster_name, _progress_of(slices, local)
        policy_status = PolicyStatusController(peers, local, policies, imports, cluster)
        status = StatusController(
            caches, peers, local, local_endpoints, imports, reasons, progress, events, cluster
        )
        _report_syncs(slices, policy_status, status)
        built += [guard.FEATURE, steering_feature(policy_status), status.feature]
        built.append(builtin.events(events))
    async with AsyncExitStack() as stack:
        if settings.consul_address:
            from daemon.features.consul.client import Consul
            from daemon.features.consul.controller import ConsulController
            from daemon.features.consul.sources import Sources

            consul = Consul(settings.consul_address, supervisor.leading)
            scope = settings.consul_allow_namespaces, settings.consul_deny_namespaces
            controller = ConsulController(
                await stack.enter_async_context(consul),
                peers,
                local,
                policies,
                imports,
                Sources(caches, local, imports, settings.cluster_name, *scope),
                events,
                batch_period=settings.clustermesh_endpoint_updates_batch_period,
                dry_run=settings.dry_run,
            )
            built.append(controller.feature)
        if settings.debug_address:
            from daemon.debug import server
            from daemon.debug.examine import Examiner
            from daemon.debug.service import DebugService
            from daemon.diagnostics.summary.losses import Losses
            from daemon.diagnostics.summary.summarizer import Summarizer

            replica = Replica(
                settings.cluster_name, settings.dry_run, supervisor, caches, mesh, peers.health
            )
            explainer = Explainer(
                caches.client, replica, peers, local, imports, reasons, slices, twins, built
            )
            losses = Losses(caches, local, imports, settings.cluster_name)
            summarizer = Summarizer(
                settings.cluster_name,
                local,
                local_endpoints,
                imports,
                reasons,
                slices,
                losses,
                built,
            )
            built.append(Feature(name="summary", findings=summarizer.notes))
            service = DebugService(
                replica,
                peers,
                local,
                local_endpoints,
                policies,
                imports,
                slices,
                twins,
                explainer,
                summarizer,
                Examiner(caches.client, built, settings.for_doctor, supervisor.leading),
                built,
            )
            built.append(server.feature(service, settings.debug_address, settings.debug_tls))
        yield built


def _joined_peers(settings: Settings, caches: Caches, directory: ConfigDir) -> "JoinedPeers":
    from daemon.local.mesh.credentials import LocalAuthority
    from daemon.local.mesh.peer_source import JoinedPeers

    namespace, lifetime = settings.lease_namespace, settings.certificate_lifetime
    authority = LocalAuthority(caches, settings.cluster_name, namespace, lifetime)
    return JoinedPeers(caches, authority, directory)


def _mesh(settings: Settings, local: LocalServices, source: PeerSource) -> Mesh:
    return Mesh(
        source,
        local.wants,
        cache_ttl=settings.clustermesh_cache_ttl,
        heartbeat_timeout=settings.clustermesh_heartbeat_timeout,
        exports=settings.clustermesh_enable_mcs_api,
        nodes=settings.probe_peers,
        max_peer_bytes=settings.max_peer_bytes,
        kvstoremesh=KvStoreMeshSecret(settings.kvstoremesh_config, settings.cluster_name),
    )


def _probes(
    settings: Settings,
    caches: Caches,
    peers: Peers,
    policies: PolicyCache,
    address_guard: guard.AddressGuard,
    events: Recorder,
    joined: "JoinedPeers | None",
) -> Feature:
    from daemon.features.probes.feature import feature

    return feature(
        caches,
        peers,
        policies,
        address_guard,
        events,
        lambda cluster: joined.peers.cache.get("", cluster) if joined else None,
        cluster_name=settings.cluster_name,
        probe_address=settings.probe_address,
        lease_name=settings.lease_name,
        lease_namespace=settings.lease_namespace,
        dry_run=settings.dry_run,
    )


def _mcs(
    settings: Settings,
    caches: Caches,
    peers: Peers,
    local: LocalServices,
    policies: PolicyCache,
    imports: Imports,
    slices: SliceController,
    leading: Callable[[], bool],
) -> Feature:
    from daemon.features.mcs.feature import feature

    return feature(
        caches,
        peers,
        local,
        policies,
        imports,
        slices.may_write_import,
        list(filter(None, settings.clusterset_service_cidr.split(","))),
        partial(cilium_runs_mcs, caches.client, settings.cilium_namespace),
        cluster=settings.cluster_name,
        exports_via=settings.exports_via,
        cilium_namespace=settings.cilium_namespace or USUAL_NAMESPACE,
        lease_namespace=settings.lease_namespace,
        leading=leading,
        allowed_keys=list(filter(None, settings.allow_exported_keys.split(","))),
        hold_period=settings.clusterset_ip_hold_period,
        workers=settings.clustermesh_concurrent_service_endpoint_syncs,
        dry_run=settings.dry_run,
    )


def _progress_of(slices: SliceController, local: LocalServices) -> SliceProgress:
    return SliceProgress(
        lambda: slices.controller.backlog,
        slices.is_pending,
        partial(write_problems, slices, local),
        slices.second_writers.pause_left,
    )


def _report_syncs(
    slices: SliceController, policy_status: PolicyStatusController, status: StatusController
) -> None:
    """Reports each slice sync to the PeerPolicy and Service status controllers.

    They are connected here because no feature may import another.
    """
    slices.listeners.append(
        lambda sync: policy_status.slices_synced(
            sync.pair, sync.decision if sync.finished else None, sync.policy, sync.error
        )
    )
    slices.listeners.append(
        lambda sync: status.slices_synced(
            sync.pair, wrote=bool(sync.writes), failed=bool(sync.error)
        )
    )


async def dns(settings: DnsSettings) -> None:
    """Runs the DNS server until cancelled. Raises CredentialsError, at the start only."""
    from daemon.features.dns.feature import feature

    async with Client(kubeconfig_credentials(settings.kubeconfig, settings.context)) as client:
        caches, supervisor = Caches(client), Supervisor()
        built = [
            feature(caches, supervisor, settings.listen),
            answer.feature(settings.probe_address),
        ]
        log.info("starting", zone="clusterset.local", apiserver=client.credentials.server)
        await manager.run(built, supervisor, caches, settings.http_address, resync_period=0)
