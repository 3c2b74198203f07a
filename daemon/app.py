"""Puts the daemon together."""

from contextlib import AsyncExitStack
from functools import partial

import structlog

from clustermesh.config_dir import ConfigDir
from clustermesh.mesh import Mesh
from daemon import metrics
from daemon.cli.run import RunOptions
from daemon.core import Core
from daemon.debug import server as debug_server
from daemon.parts import Parts, new_identity
from daemon.status import writer as status_writer
from daemon.sync.controller import SyncController
from daemon.sync.guard import CidrGuard
from daemon.sync.local import Local
from daemon.sync.policy import Policy
from kube.client import Client
from kube.credentials import kubeconfig_credentials
from kube.lease import REQUEST_TIMEOUT, Elector
from kube.throttle import Throttle

log = structlog.get_logger()


async def serve(options: RunOptions) -> None:
    """Runs until cancelled. Raises CredentialsError, at the start only."""
    async with AsyncExitStack() as stack:
        core = await _assemble(options, stack)
        metrics.attach(core)
        debug_server.attach(core)
        status_writer.attach(core)
        _attach_optional(core)
        log.info(
            "starting",
            cluster_name=options.cluster_name,
            apiserver=core.client.credentials.server,
            dry_run=options.dry_run,
        )
        try:
            await core.parts.run()
        finally:
            log.info("stopping; slices stay in place")


async def _assemble(options: RunOptions, stack: AsyncExitStack) -> Core:
    credentials = kubeconfig_credentials(options.kubeconfig, options.context)
    throttle = Throttle(options.k8s_client_qps)
    elector = None
    if options.leader_election and not options.dry_run:
        lease_client = await stack.enter_async_context(
            Client(credentials, throttle=throttle, urgent=True, timeout=REQUEST_TIMEOUT)
        )
        namespace = options.lease_namespace or lease_client.credentials.namespace
        elector = Elector(lease_client, namespace, options.lease_name, new_identity())
    parts = Parts(elector)
    client = await stack.enter_async_context(
        Client(
            credentials,
            throttle=throttle,
            may_write=lambda: parts.leading() and not options.dry_run,
        )
    )
    local = Local(client, options.clustermesh_default_global_namespace)
    mesh = Mesh(
        ConfigDir(options.clustermesh_config, options.cluster_name),
        lambda name: local.refusal(name) is None,
        cache_ttl=options.clustermesh_cache_ttl,
        heartbeat_timeout=options.clustermesh_heartbeat_timeout,
    )
    # Ahead of the sync's listener, so that a small record is decoded before a worker asks for it.
    local.listeners.append(lambda name, _origin: mesh.reconsider(name))
    guard = CidrGuard(client, options.on_cidr_overlap)
    policy = Policy(
        endpoints_per_slice=options.clustermesh_endpoints_per_slice,
        batch_period=options.clustermesh_endpoint_updates_batch_period,
        resync_period=options.resync_period,
        workers=options.clustermesh_concurrent_service_endpoint_syncs,
        on_stale=options.on_stale,
        dry_run=options.dry_run,
    )
    sync = SyncController(mesh, local, guard, policy)

    parts.always["mesh"] = partial(mesh.run, parts.supervise)
    parts.always["guard"] = guard.run
    parts.prerequisites += guard.synced
    for informer in local.informers:
        parts.always[informer.resource.plural] = informer.run
        parts.prerequisites.append(informer.synced)
    parts.while_leading["sync"] = sync.lead
    return Core(options, parts, client, mesh, local, sync)


def _attach_optional(core: Core) -> None:
    """A feature that is off is not even imported."""
    if core.options.mirror_endpoints:
        from daemon.mirror import controller as mirror

        mirror.attach(core)
    if core.options.consul_address:
        from daemon.consul import controller as consul

        consul.attach(core)
