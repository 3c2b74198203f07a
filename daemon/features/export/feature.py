"""Builds the exporter's features: one for Services, and those for ServiceExports if they are on."""

import asyncio
from functools import partial

from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.publish.desired_keys import DesiredKeys
from clustermesh.publish.publisher import Publisher, RecordSource
from clustermesh.publish.stats import Stats
from clustermesh.publish.writer import lock_key
from daemon.features.export import checks, metrics
from daemon.features.export.controller import ExportController
from daemon.features.export.health import ApiserverHealth
from daemon.features.export.lease import ExporterLease
from daemon.features.export.service_exports import ServiceExportController
from daemon.features.export.status import ExportStatusController
from daemon.local.services import LocalServices
from daemon.runtime.caches import Caches
from daemon.runtime.feature import WATCH, Feature, Permission
from daemon.runtime.identity import is_predecessor, new_identity


def features(
    caches: Caches,
    local: LocalServices,
    desired: DesiredKeys,
    etcd: EtcdConfig,
    stats: Stats,
    *,
    lease_ttl: int,
    heartbeat_period: float,
    lease_namespace: str | None,
    write_status: bool,
    own_etcd: bool,
) -> list[Feature]:
    export = ExportController(caches, local, desired)
    mcs = ServiceExportController(caches, local, desired) if desired.exports else None

    async def rebuild() -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(export.rebuild())
            if mcs:
                group.create_task(mcs.relist())

    health, identity = ApiserverHealth(caches), new_identity(job=lock_key(desired.cluster))
    publisher = Publisher(
        etcd,
        desired,
        RecordSource(health.problem, health.wait_for_outage, rebuild),
        stats,
        identity=identity,
        has_ended=partial(is_predecessor, of=identity),
        lease_ttl=lease_ttl,
        heartbeat_period=heartbeat_period,
    )
    feature = Feature(
        name="export",
        controllers=[export.controller],
        tasks={"publisher": publisher.run},
        collectors=metrics.collectors(stats),
        checks=[partial(checks.check, etcd, desired.cluster, desired.cluster_id, desired.exports)],
        permissions=[
            Permission("", "services", WATCH),
            Permission("", "namespaces", WATCH),
            Permission("discovery.k8s.io", "endpointslices", WATCH),
        ],
    )
    if not mcs:
        return [feature]
    mcs.listeners.append(export.set_exported)
    lease = ExporterLease(caches.client, lease_namespace, identity, stats.in_sync, own_etcd)
    built = [feature, mcs.feature, lease.feature]
    if write_status:
        built.append(ExportStatusController(caches, local, lease, mcs.own).feature)
    return built
