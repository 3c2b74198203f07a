"""The flags of `export`."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from daemon.cli.options import flags
from daemon.cli.options.flags import duration, written

if TYPE_CHECKING:
    from clustermesh.peers.etcd_config import EtcdConfig


def read_etcd_config(path: Path, mesh: bool = False) -> "EtcdConfig":
    from clustermesh.peers.config_file import ConfigError, read_config

    try:
        config = read_config(path, allow_socket=True)
    except ConfigError as error:
        flags.fail(f"--etcd-config {error}")
    if mesh and [target.is_socket for target in config.targets] != [True]:
        flags.fail(
            "--mesh needs an etcd of this exporter's own: give --etcd-config one endpoint of the "
            "form unix:///PATH, or leave out --mesh"
        )
    return config


def _parse_endpoints(text: str) -> str:
    from clustermesh.formats.member import MAX_ENDPOINTS
    from clustermesh.peers.config_file import ConfigError, parse_endpoint
    from clustermesh.peers.etcd_config import join_host_port

    try:
        parsed = [parse_endpoint(each, True) for each in text.replace(",", " ").split()]
    except ConfigError as error:
        raise typer.BadParameter(str(error)) from None
    if not all(tls for _, _, tls in parsed):
        raise typer.BadParameter("peers always use TLS, so leave out http://")
    endpoints = dict.fromkeys(join_host_port(host, port) for host, port, _ in parsed)
    if len(endpoints) > MAX_ENDPOINTS:
        raise typer.BadParameter(f"give at most {MAX_ENDPOINTS} addresses")
    return ",".join(endpoints)


def check_cluster_id(cluster_id: int, max_clusters: int) -> None:
    if max_clusters not in (255, 511):
        flags.fail("--max-connected-clusters must be 255 or 511, as in the rest of the mesh")
    if not 1 <= cluster_id <= max_clusters:
        flags.fail("--cluster-id must be 1 to 255, or to 511 with --max-connected-clusters=511")


class ExportFormat(StrEnum):
    SERVICES = "services"
    ENDPOINT_SLICES = "endpointslices"
    BOTH = "both"


@dataclass(frozen=True, kw_only=True)
class _ExportFlags:
    cluster_name: flags.ClusterName
    cluster_id: Annotated[
        int, typer.Option(help="This cluster's ID in the mesh: Cilium's cluster.id.", metavar="ID")
    ]
    etcd_config: Annotated[
        Path,
        typer.Option(
            help="The etcd to write to, as YAML in the form of a Cilium peer file.",
            metavar="FILE",
            readable=False,
        ),
    ]
    format: Annotated[
        ExportFormat,
        typer.Option(
            help="The record format to write. Cilium up to 1.20 reads only `services`, "
            "which has no endpoint conditions."
        ),
    ] = ExportFormat.BOTH
    max_connected_clusters: Annotated[
        int, typer.Option(help="255 or 511, as in the rest of the mesh.", metavar="COUNT")
    ] = 255
    kvstore_lease_ttl: Annotated[
        float, duration("How long the keys stay after the exporter stops.")
    ] = written("15m")
    heartbeat_period: Annotated[
        float, duration("How often to write the heartbeat. Cilium expects one within 2m.")
    ] = written("1m")
    mesh: Annotated[
        bool,
        typer.Option(
            "--mesh",
            help="Keep this cluster's CA, and serve the etcd to its Peers. The etcd must be this "
            "exporter's own, on a Unix socket.",
        ),
    ] = False
    listen_address: Annotated[str, flags.address("With --mesh, where peers connect.")] = ":2379"
    mesh_endpoints: Annotated[
        str,
        typer.Option(
            help="With --mesh, the addresses at which peers reach this cluster, with commas "
            "between them. Default: those of the Service clustermesh-sync-mesh.",
            parser=_parse_endpoints,
            metavar="HOST:PORT",
        ),
    ] = ""
    etcd_compaction_period: Annotated[
        float, duration("With --mesh, how often to discard the etcd's history.")
    ] = written("1m")
    certificate_lifetime: flags.CertificateLifetime = flags.DEFAULT_CERTIFICATE_LIFETIME
    ca_lifetime: Annotated[
        float, flags.lifetime("With --mesh, how long a new CA is valid. `rotate` replaces it.")
    ] = written("87600h")
    http_address: Annotated[
        str, flags.listen_address("Where /healthz, /readyz and /metrics listen.")
    ] = ""
    probe_address: flags.ProbeAddress = ""
    resync_period: flags.ResyncPeriod = flags.DEFAULT_RESYNC_PERIOD
    clustermesh_default_global_namespace: flags.DefaultGlobalNamespace = True
    clustermesh_enable_mcs_api: Annotated[
        bool,
        typer.Option(
            "--clustermesh-enable-mcs-api", help="Publish this cluster's ServiceExports too."
        ),
    ] = False
    lease_namespace: Annotated[
        str | None,
        typer.Option(
            help="The namespace of the Lease that shows that ServiceExports are published. It must "
            "be that of the daemon's Lease. Default: the Pod's, or the kubeconfig context's.",
            parser=flags.parse_dns_label,
            metavar="NAME",
        ),
    ] = None
    write_export_status: Annotated[
        bool,
        typer.Option(
            "--write-export-status",
            help="Write the ServiceExports' conditions. Use it only in a cluster without a daemon.",
        ),
    ] = False


@dataclass(frozen=True, kw_only=True)
class ExportOptions(flags.LogFlags, flags.KubeFlags, _ExportFlags):
    def __post_init__(self) -> None:
        check_cluster_id(self.cluster_id, self.max_connected_clusters)
        if self.write_export_status and not self.clustermesh_enable_mcs_api:
            flags.fail("--write-export-status needs --clustermesh-enable-mcs-api")
        if self.mesh_endpoints and not self.mesh:
            flags.fail("--mesh-endpoints needs --mesh")
        if self.etcd_compaction_period < 0.1:
            flags.fail("--etcd-compaction-period must be 100ms or more")
        if not 5 <= self.kvstore_lease_ttl <= 24 * 3600:
            flags.fail("--kvstore-lease-ttl must be between 5s and 24h")
        if not 0.1 <= self.heartbeat_period < 120:
            flags.fail(
                "--heartbeat-period must be 100ms or more, and less than Cilium's limit of 2m"
            )
