"""Runs doctor's checks from this machine, with the settings that its flags give."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from clustermesh.peers.etcd_config import EtcdConfig
from daemon import app, export_app
from daemon.cli.options.doctor import DoctorOptions
from daemon.cli.options.export import read_etcd_config
from daemon.cli.settings import installed_daemon, installed_exporter, settings_from
from daemon.diagnostics.cilium import CiliumConfig
from daemon.diagnostics.doctor.examination import Examination, examine
from daemon.diagnostics.doctor.exporter import check_etcd
from daemon.diagnostics.doctor.local import check_local
from daemon.diagnostics.doctor.members import Members, read_members
from daemon.diagnostics.doctor.steps import Fault
from daemon.diagnostics.installation import DoctorSettings
from daemon.diagnostics.pod_networks import stored_verdicts
from daemon.runtime.caches import Caches
from daemon.runtime.findings import Finding, warning
from daemon.runtime.supervisor import Supervisor
from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from kube.errors import CredentialsError


async def examine_here(options: DoctorOptions, context: str | None) -> Examination:
    if options.etcd_config:
        etcd = read_etcd_config(options.etcd_config, options.mesh)
        return await _examine_exporter(options, context, etcd)
    members = await _members(options, context)
    local = examine_local(replace(options, mesh=True) if members else options, context)
    return await examine(
        local, _verdicts(options, context), members, settings_from(options, DoctorSettings)
    )


async def examine_local(
    options: DoctorOptions, context: str | None = None
) -> tuple[list[Finding], CiliumConfig | None]:
    """Checks this cluster. Also returns Cilium's config, if it could be read."""
    client, warnings = client_for(options, context)
    settings = replace(
        installed_daemon(options),
        mesh=options.mesh and await _has_credentials(client),
        dry_run=options.dry_run,
        leader_election=options.leader_election,
        probe_peers=options.probe_peers and await _has_credentials(client),
        mirror_endpoints=options.mirror_endpoints,
        clustermesh_enable_mcs_api=options.clustermesh_enable_mcs_api,
        clusterset_service_cidr=options.clusterset_service_cidr,
    )
    async with app.features(settings, Caches(client), Supervisor()) as built:
        found, cilium = await check_local(client, built, settings_from(options, DoctorSettings))
    return found + list(dict.fromkeys(warnings)), cilium


def client_for(options: DoctorOptions, context: str | None) -> tuple[Client, list[Finding]]:
    """Returns a client, and a list that receives the kubeconfig's warnings when it is opened."""
    warnings: list[Finding] = []

    def warn(problem: str) -> None:
        warnings.append(warning("kubeconfig", Fault.KUBECONFIG, problem, "correct the kubeconfig"))

    credentials = kubeconfig_credentials(options.kubeconfig, context, warn)
    return Client(credentials, timeout=options.timeout), warnings


async def _has_credentials(client: Client) -> bool:
    """Loads the credentials, whose namespace has the CA. If that fails, `check_local` says so."""
    with suppress(CredentialsError):
        async with client:
            return True
    return False


async def _members(options: DoctorOptions, context: str | None) -> Members | None:
    """The Peers, if --mesh is given or the cluster has any."""
    with suppress(CredentialsError):
        async with client_for(options, context)[0] as client:
            members = await read_members(client, options.cluster_name, options.lease_namespace)
            return members if options.mesh or members.peers else None
    return None


async def _verdicts(options: DoctorOptions, context: str | None) -> list[Finding]:
    with suppress(CredentialsError):
        async with client_for(options, context)[0] as client:
            return await stored_verdicts(client, options.lease_name, options.lease_namespace)
    return []


async def _examine_exporter(
    options: DoctorOptions, context: str | None, etcd: EtcdConfig
) -> Examination:
    client, warnings = client_for(options, context)
    settings = installed_exporter(options)
    if options.mesh and await _has_credentials(client):
        settings = replace(settings, mesh=True)
    export, *others = export_app.export_features(settings, etcd, Caches(client))
    # The first feature's checks need etcd, so `check_etcd` runs them once it has connected.
    unchecked = [replace(export, checks=()), *others]
    (local, _), remote = await asyncio.gather(
        check_local(client, unchecked, settings_from(options, DoctorSettings), cilium=False),
        check_etcd(etcd, [export], options.timeout),
    )
    local += dict.fromkeys(warnings)
    return Examination(local, etcd=remote)
