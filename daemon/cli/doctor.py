"""The `doctor` command: runs the checks, and prints what they found."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import msgspec

from clustermesh.peers.config_dir import ConfigDir
from clustermesh.peers.etcd_config import EtcdConfig
from daemon import app, export_app
from daemon.cli import output
from daemon.cli.options.doctor import DoctorOptions
from daemon.cli.options.export import read_etcd_config
from daemon.cli.output import Format, Painted
from daemon.cli.settings import installed_daemon, installed_exporter, settings_from
from daemon.diagnostics.cilium import CiliumConfig
from daemon.diagnostics.doctor.cluster_ids import check_ids
from daemon.diagnostics.doctor.exporter import check_etcd
from daemon.diagnostics.doctor.local import check_local
from daemon.diagnostics.doctor.members import Members, check_members, read_members
from daemon.diagnostics.doctor.peers import check_peers
from daemon.diagnostics.doctor.steps import Fault, passed
from daemon.diagnostics.installation import DoctorSettings
from daemon.diagnostics.pod_networks import stored_verdicts
from daemon.runtime.caches import Caches
from daemon.runtime.findings import Finding, Severity, counted, warning
from daemon.runtime.supervisor import Supervisor
from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from kube.errors import CredentialsError

_RESULTS = {Severity.WARNING: "warning", Severity.ERROR: "failed"}
_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}
_RESULT_WIDTH = 9
_CHECK_WIDTH = 16


class Row(msgspec.Struct, frozen=True, omit_defaults=True):
    """One finding as doctor prints it. The field names are the keys of its JSON output."""

    check: str
    result: str
    detail: str
    cause: str = ""
    fix: str = ""


def rows(findings: list[Finding]) -> list[Row]:
    return [
        Row(f.subject, _RESULTS.get(f.severity, "ok"), f.message, f.reason, _sentence(f.fix))
        for f in findings
    ]


def _sentence(fix: str) -> str:
    """Capitalises a fix, and adds a full stop unless it ends in commands to run."""
    return fix and fix[0].upper() + fix[1:] + ("" if "\n" in fix or fix.endswith(".") else ".")


class _Report(msgspec.Struct, omit_defaults=True):
    healthy: bool
    local: list[Row]
    peers: dict[str, list[Row]]
    etcd: list[Row] = []  # the checks of the exporter's etcd


def examine_and_print(options: DoctorOptions) -> int:
    """Runs the checks, prints the report, and returns the exit status."""
    etcd = read_etcd_config(options.etcd_config, options.mesh) if options.etcd_config else None
    report = asyncio.run(_examine_exporter(options, etcd) if etcd else _examine(options))
    if options.output is Format.TABLE:
        _print(report)
    else:
        output.print_data(msgspec.json.decode(msgspec.json.encode(report)), options.output)
    return 0 if report.healthy else output.WRONG


async def examine_local(options: DoctorOptions) -> tuple[list[Finding], CiliumConfig | None]:
    """Checks this cluster. Also returns Cilium's config, if it could be read."""
    client, warnings = _client(options)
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


def _client(options: DoctorOptions) -> tuple[Client, list[Finding]]:
    """Returns a client, and a list that receives the kubeconfig's warnings when it is opened."""
    warnings: list[Finding] = []

    def warn(problem: str) -> None:
        warnings.append(warning("kubeconfig", Fault.KUBECONFIG, problem, "correct the kubeconfig"))

    credentials = kubeconfig_credentials(options.kubeconfig, options.context, warn)
    return Client(credentials, timeout=options.timeout), warnings


async def _has_credentials(client: Client) -> bool:
    """Loads the credentials, whose namespace has the CA. If that fails, `check_local` says so."""
    with suppress(CredentialsError):
        async with client:
            return True
    return False


async def _members(options: DoctorOptions) -> Members | None:
    """The Peers, if --mesh is given or the cluster has any."""
    with suppress(CredentialsError):
        async with _client(options)[0] as client:
            members = await read_members(client, options.cluster_name, options.lease_namespace)
            return members if options.mesh or members.peers else None
    return None


async def _verdicts(options: DoctorOptions) -> list[Finding]:
    with suppress(CredentialsError):
        async with _client(options)[0] as client:
            return await stored_verdicts(client, options.lease_name, options.lease_namespace)
    return []


async def _examine_exporter(options: DoctorOptions, etcd: EtcdConfig) -> _Report:
    client, warnings = _client(options)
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
    return _Report(passed(local + remote), rows(local), {}, rows(remote))


async def _examine(options: DoctorOptions) -> _Report:
    directory = ConfigDir(options.clustermesh_config, options.cluster_name or "")
    members = await _members(options)
    (local, cilium), joined, verdicts, (files, peers, ids) = await asyncio.gather(
        examine_local(replace(options, mesh=True) if members else options),
        check_members(members or Members(), options.timeout),
        _verdicts(options),
        check_peers(
            directory,
            options.timeout,
            options.clustermesh_heartbeat_timeout,
            options.clustermesh_enable_mcs_api,
        ),
    )
    for name, finding in check_ids(ids, options.cluster_id, cilium):
        peers[name].append(finding)
    for finding in verdicts:
        if finding.cluster in peers:
            peers[finding.cluster].append(finding)
    if members:  # the directory may then be empty, and a Peer wins over a file
        files = [*members.findings, *(each for each in files if each.reason != Fault.NO_PEERS)]
        peers |= joined
    healthy = all(map(passed, (local, files, *peers.values())))
    return _Report(healthy, rows(local + files), {name: rows(f) for name, f in peers.items()})


def _print(report: _Report) -> None:
    sections = {"This cluster": report.local} | {f"Peer {n}": f for n, f in report.peers.items()}
    if report.etcd:
        sections["The exporter's etcd"] = report.etcd
    for title, section in sections.items():
        output.print_line(title)
        for row in section:
            result = Painted(row.result.ljust(_RESULT_WIDTH), _COLOURS[row.result])
            text = f"{row.cause}: {row.detail}" if row.cause else row.detail
            output.print_wrapped(["  ", result, f"{row.check} ".ljust(_CHECK_WIDTH)], text)
            output.print_fix(row.fix, 2 + _RESULT_WIDTH + _CHECK_WIDTH)
        output.print_line()
    counts = Counter(row.result for section in sections.values() for row in section)
    warnings = counted(counts["warning"], "warning")
    output.print_line(f"{counts['ok']} ok, {warnings}, {counts['failed']} failed")
