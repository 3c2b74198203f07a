"""Puts the exporter together."""

import structlog

from clustermesh.config_file import EtcdConfig
from clustermesh.keyspace import Format
from clustermesh.publish.offer import Offer
from clustermesh.publish.publisher import Publisher
from daemon.cli.export import ExportFormat, ExportOptions
from daemon.export.controller import ExportController
from daemon.parts import Parts, new_identity
from kube.client import Client
from kube.credentials import kubeconfig_credentials

log = structlog.get_logger()


async def serve(options: ExportOptions, etcd: EtcdConfig) -> None:
    """Runs until cancelled. Raises CredentialsError, at the start only."""
    formats = frozenset(Format if options.format is ExportFormat.BOTH else [Format(options.format)])
    offer = Offer(options.cluster_name, options.cluster_id, formats, options.max_connected_clusters)
    publisher = Publisher(
        etcd,
        offer,
        identity=new_identity(),
        lease_ttl=round(options.kvstore_lease_ttl),
        heartbeat_period=options.heartbeat_period,
    )
    async with Client(kubeconfig_credentials(options.kubeconfig, options.context)) as client:
        controller = ExportController(client, offer, options.clustermesh_default_global_namespace)
        parts = Parts(elector=None)
        parts.always["export"] = controller.run
        for informer in controller.informers:
            parts.always[informer.resource.plural] = informer.run
        # An apiserver that we have yet to read is not a cluster without Services.
        parts.prerequisites.append(controller.complete)
        parts.while_leading["publisher"] = publisher.run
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
