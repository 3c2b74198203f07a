"""The flags of `doctor` and `crds`."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

import typer

from daemon.cli.options import flags
from daemon.cli.options.ask import FleetFlags, parse_addresses
from daemon.cli.options.consul import ConsulAddressFlag
from daemon.cli.options.debug import TlsFlags
from daemon.cli.options.flags import duration, written
from daemon.cli.output import OutputFlag

_NAMES_A_CLUSTER = ("kubeconfig", "context", "debug_address")
_GENERAL = ("kubeconfig", "lease_name", "lease_namespace", "cilium_namespace", "output", "timeout")


def _parse_account(text: str) -> str:
    if not re.fullmatch(r"[-a-z0-9]+/[-a-z0-9.]+", text):
        raise typer.BadParameter(f"{text!r} is not NAMESPACE/NAME")
    return text


@dataclass(frozen=True, kw_only=True)
class InstallationFlags(ConsulAddressFlag, flags.LeaseFlags):
    """The flags with which doctor and cleanup find an installation, without asking its daemon."""

    kubeconfig: flags.Kubeconfig = None
    cluster_name: Annotated[
        str | None,
        typer.Option(
            help="This cluster's name in the mesh, as given to `run` or `export`.",
            parser=flags.parse_cluster_name,
            metavar="NAME",
        ),
    ] = None
    clustermesh_config: Annotated[
        Path,
        typer.Option(help="Cilium's directory with a file per remote cluster.", readable=False),
    ] = Path(flags.DEFAULT_CONFIG_DIRECTORY)
    cilium_namespace: flags.CiliumNamespace = None
    etcd_config: Annotated[
        Path | None,
        typer.Option(
            help="The etcd that the exporter writes, as given to `export`.",
            metavar="FILE",
            readable=False,
        ),
    ] = None
    cluster_id: Annotated[
        int | None,
        typer.Option(help="This cluster's ID, as given to `export`.", min=1, max=511, metavar="ID"),
    ] = None

    def __post_init__(self) -> None:
        if self.etcd_config and not self.cluster_name:
            flags.fail("--etcd-config needs --cluster-name, as given to `export`")
        if self.consul_address and not self.cluster_name:
            flags.fail("--consul-address needs --cluster-name, to tell our entries from others'")


@dataclass(frozen=True, kw_only=True)
class DoctorOptions(InstallationFlags, OutputFlag):
    """The flags that say what doctor checks."""

    service_account: Annotated[
        str | None,
        typer.Option(
            help="Check this ServiceAccount's permissions instead of your own.",
            parser=_parse_account,
            metavar="NAMESPACE/NAME",
        ),
    ] = None
    leader_election: Annotated[bool, typer.Option(help="Check the Lease's permissions.")] = True
    probe_peers: Annotated[bool, typer.Option(help="Check the probes' permissions.")] = True
    mirror_endpoints: Annotated[
        bool, typer.Option("--mirror-endpoints", help="Check the permissions for mirroring too.")
    ] = False
    clustermesh_enable_mcs_api: Annotated[
        bool,
        typer.Option("--clustermesh-enable-mcs-api", help="Check Multi-Cluster Services too."),
    ] = False
    mesh: Annotated[
        bool, typer.Option("--mesh", help="Check this cluster's CA and its Peers too.")
    ] = False
    write_export_status: Annotated[
        bool,
        typer.Option(
            "--write-export-status", help="Check that the exporter may write conditions too."
        ),
    ] = False
    clusterset_service_cidr: flags.ClustersetServiceCidr = ""
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check only what `run --dry-run` needs: reading.")
    ] = False
    clustermesh_heartbeat_timeout: Annotated[
        float, duration("A peer fails the check if its heartbeat is older than this.")
    ] = written("2m")
    timeout: Annotated[
        float, duration("How long to wait for DNS, a connection, a handshake or the apiserver.")
    ] = written("5s")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.etcd_config and not self.cluster_id:
            flags.fail("--etcd-config needs --cluster-id, as given to `export`")
        if not self.timeout:
            flags.fail("--timeout must be more than 0s")


@dataclass(frozen=True, kw_only=True)
class DoctorCommand(TlsFlags, DoctorOptions):
    """All of doctor's flags: also those that say where the checks run."""

    command_line: typer.Context
    context: Annotated[
        list[str] | None,
        typer.Option(help="Check this context's cluster. It may be repeated.", metavar="NAME"),
    ] = None
    all_contexts: Annotated[
        bool,
        typer.Option("--all-contexts", help="Check each context's cluster that has the daemon."),
    ] = False
    debug_address: Annotated[
        str,
        typer.Option(
            help="On the command line: have the daemon at this address run the checks.",
            parser=lambda text: text and parse_addresses(text),
            metavar="HOST:PORT",
        ),
    ] = ""
    debug_tls_server_name: Annotated[
        str | None,
        typer.Option(help="The name in the daemon's certificate, if not HOST.", metavar="NAME"),
    ] = None

    def clusters(self) -> FleetFlags | None:
        """The daemons to ask. None if the command line names none, as in the daemon's Pod."""
        typed = {name for name in _NAMES_A_CLUSTER if self._source(name) == "COMMANDLINE"}
        if typed - {"debug_address"} or self.all_contexts or (typed and self.debug_address):
            return FleetFlags(**{f.name: getattr(self, f.name) for f in fields(FleetFlags)})
        return None

    def is_given(self, name: str) -> bool:
        return self._source(name) != "DEFAULT"

    @property
    def describes_installation(self) -> bool:
        """Whether a flag asks for the check of other settings than the daemon's own.

        The variables of `run` do not count, since a shell may have them for another daemon.
        """
        names = (each.name for each in fields(DoctorOptions) if each.name not in _GENERAL)
        typed = any(self._source(name) == "COMMANDLINE" for name in names)
        return typed or self.service_account is not None

    def _source(self, name: str) -> str:
        source = self.command_line.get_parameter_source(name)
        return source.name if source else "DEFAULT"


@dataclass(frozen=True, kw_only=True)
class CrdsOptions:
    mcs: Annotated[
        bool, typer.Option("--mcs", help="Print those of ServiceExport and ServiceImport instead.")
    ] = False
