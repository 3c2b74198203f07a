"""Puts the exporter together."""

import structlog

from clustermesh.config_file import EtcdConfig
from clustermesh.keyspace import Format
from clustermesh.publish.desired_keys import DesiredKeys
from clustermesh.publish.publisher import Publisher, Source
from daemon.cli.export import ExportFormat, ExportOptions
from daemon.export.controller import ExportController
from daemon.export.health import ApiserverHealth
from daemon.parts import Parts, new_identity
from kube.client import Client
from kube.credentials import kubeconfig_credentials

log = structlog.get_logger()


async def serve(options: ExportOptions, etcd: EtcdConfig) -> None:
    """Runs until cancelled. Raises CredentialsError, at the start only."""
    formats = frozenset(Format if options.format is ExportFormat.BOTH else [Format(options.format)])
    desired = DesiredKeys(
        options.cluster_name, options.cluster_id, formats, options.max_connected_clusters
    )
    async with Client(kubeconfig_credentials(options.kubeconfig, options.context)) as client:
        controller = ExportController(client, desired, options.clustermesh_default_global_namespace)
        health = ApiserverHealth(client, controller.informers)
        publisher = Publisher(
            etcd,
            desired,
            Source(health.problem, health.wait_for_outage, controller.rebuild),
            identity=new_identity(),
            lease_ttl=round(options.kvstore_lease_ttl),
            heartbeat_period=options.heartbeat_period,
        )
        parts = Parts(elector=None)
        parts.always["export"] = lambda: controller.run(options.resync_period)
        for informer in controller.informers:
            parts.always[informer.resource.plural] = informer.run
        parts.always["publisher"] = publisher.run
        log.info(
            "starting",
            cluster_name=options.cluster_name,
            cluster_id=options.cluster_id,
            format=options.format,
            apiserver=client.credentials.server,
        )
        try:
            await parts.run()
        finally:
            log.info("stopping; records stay until their lease ends")
