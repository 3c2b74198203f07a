"""Builds and runs the exporter, and wires up its features."""

import structlog

from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.publish.desired_keys import DesiredKeys
from clustermesh.publish.stats import Stats
from daemon.features.export.feature import features as exporter_features
from daemon.local.services import LocalServices
from daemon.runtime import manager
from daemon.runtime.caches import Caches
from daemon.runtime.feature import Feature
from daemon.runtime.serving import answer
from daemon.runtime.supervisor import Supervisor
from daemon.settings import ExportSettings
from kube.api.client import Client
from kube.credentials import kubeconfig_credentials

log = structlog.get_logger()


async def export(settings: ExportSettings, etcd: EtcdConfig) -> None:
    """Runs the exporter until cancelled. Raises CredentialsError, at the start only."""
    async with Client(kubeconfig_credentials(settings.kubeconfig, settings.context)) as client:
        built = export_features(settings, etcd, caches := Caches(client))
        facts = {"cluster_id": settings.cluster_id, "apiserver": client.credentials.server}
        log.info("starting", cluster_name=settings.cluster_name, format=settings.format, **facts)
        try:
            await manager.run(
                built, Supervisor(), caches, settings.http_address, settings.resync_period
            )
        finally:
            log.info("stopping; records stay until their lease ends")


def export_features(settings: ExportSettings, etcd: EtcdConfig, caches: Caches) -> list[Feature]:

    desired = DesiredKeys(
        settings.cluster_name,
        settings.cluster_id,
        settings.formats,
        settings.max_connected_clusters,
        settings.clustermesh_enable_mcs_api,
    )
    local = LocalServices(caches, settings.clustermesh_default_global_namespace)
    built = exporter_features(
        caches,
        local,
        desired,
        etcd,
        published := Stats(),
        lease_ttl=round(settings.kvstore_lease_ttl),
        heartbeat_period=settings.heartbeat_period,
        lease_namespace=settings.lease_namespace,
        write_status=settings.write_export_status,
        own_etcd=settings.mesh,
    )
    if settings.mesh:
        built += _member_features(settings, etcd, caches, desired, published)
    return [*built, answer.feature(settings.probe_address)]


def _member_features(
    settings: ExportSettings, etcd: EtcdConfig, caches: Caches, desired: DesiredKeys, stats: Stats
) -> list[Feature]:
    """Builds what --mesh adds. Without it, none of this is imported."""
    from daemon.features.authority.feature import feature as authority_feature
    from daemon.features.member.feature import MemberFeature
    from daemon.local.mesh.admission import Accepted
    from daemon.local.mesh.credentials import LocalAuthority
    from daemon.local.mesh.endpoints import OwnEndpoints
    from daemon.local.mesh.peer_cache import PeerCache
    from daemon.local.own_pods import OwnPods

    name, cluster_id = settings.cluster_name, settings.cluster_id
    ca = LocalAuthority(caches, name, settings.lease_namespace, settings.certificate_lifetime)
    peers = PeerCache(caches, lambda: Accepted(name, cluster_id, authorities=ca.authorities))
    ca.listeners.append(peers.refresh)
    given = list(filter(None, settings.mesh_endpoints.split(",")))
    endpoints = OwnEndpoints(caches, ca.namespace, given)
    member = MemberFeature(
        caches,
        ca,
        peers,
        endpoints,
        OwnPods(caches, ca.namespace),
        desired,
        stats,
        etcd,
        listen_address=settings.listen_address,
        compaction_period=settings.etcd_compaction_period,
    )
    authority = authority_feature(
        caches,
        ca,
        peers,
        lambda: endpoints.current,
        endpoints.listeners,
        cluster_id=cluster_id,
        ca_lifetime=settings.ca_lifetime,
    )
    return [member.feature, authority]
