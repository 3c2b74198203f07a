"""The flags of `doctor`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from daemon.cli.options import flags
from daemon.cli.options.consul import ConsulAddressFlag
from daemon.cli.options.flags import duration, written
from daemon.cli.output import OutputFlag


def _parse_account(text: str) -> str:
    if not re.fullmatch(r"[-a-z0-9]+/[-a-z0-9.]+", text):
        raise typer.BadParameter(f"{text!r} is not NAMESPACE/NAME")
    return text


@dataclass(frozen=True, kw_only=True)
class InstallationFlags(ConsulAddressFlag, flags.LeaseFlags, flags.KubeFlags):
    """The flags with which doctor and cleanup find an installation, without asking its daemon."""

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
