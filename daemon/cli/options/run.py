"""The flags of `run`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from daemon.cli.options import flags
from daemon.cli.options.consul import ConsulFlags
from daemon.cli.options.debug import DebugServerFlags
from daemon.cli.options.flags import duration, written
from daemon.imports.settings import ExportsVia, OnOverlap, OnStale


def _parse_key_patterns(text: str) -> str:
    patterns = text.lower().replace(",", " ").split()
    for pattern in patterns:
        if not re.fullmatch(r"[-\w./*]+", pattern, re.ASCII):
            raise typer.BadParameter(
                f"{pattern!r} is not a key: give keys without values, such as team or example.com/*"
            )
    return ",".join(patterns)


@dataclass(frozen=True, kw_only=True)
class _SyncFlags:
    cluster_name: flags.ClusterName
    mesh: Annotated[
        bool, typer.Option(help="Read the Peer objects too, and connect with this cluster's CA.")
    ] = False
    clustermesh_config: Annotated[
        Path,
        typer.Option(help="Cilium's directory with a file per remote cluster.", readable=False),
    ] = Path(flags.DEFAULT_CONFIG_DIRECTORY)
    kvstoremesh_config: Annotated[
        Path,
        typer.Option(
            help="KVStoreMesh's directory, if any, with a file per cluster that it caches.",
            readable=False,
        ),
    ] = Path("/var/lib/cilium/kvstoremesh")
    certificate_lifetime: flags.CertificateLifetime = flags.DEFAULT_CERTIFICATE_LIFETIME
    cilium_namespace: flags.CiliumNamespace = None
    clustermesh_endpoints_per_slice: Annotated[
        int, typer.Option(min=1, max=1000, help="The most endpoints to put in one slice.")
    ] = 100
    clustermesh_endpoint_updates_batch_period: Annotated[
        float,
        duration("A Service's first change is written at once. Later ones are batched this long."),
    ] = written("500ms")
    clustermesh_concurrent_service_endpoint_syncs: Annotated[
        int, typer.Option(min=1, max=1000, help="How many Services to sync at a time.")
    ] = 16
    resync_period: flags.ResyncPeriod = flags.DEFAULT_RESYNC_PERIOD
    k8s_client_qps: Annotated[
        float, typer.Option(min=0, help="The most apiserver requests a second; 0 is no limit.")
    ] = 0
    clustermesh_cache_ttl: Annotated[
        float, duration("How long a peer that is not ready keeps its endpoints; 0s is for ever.")
    ] = written("0s")
    on_stale: Annotated[
        OnStale, typer.Option(help="What to do with a peer's endpoints when the cache TTL ends.")
    ] = OnStale.WITHDRAW
    clustermesh_heartbeat_timeout: Annotated[
        float, duration("A peer turns stale when its heartbeat stops for this long.")
    ] = written("2m")
    max_peer_bytes: Annotated[
        int, flags.size("The memory limit for one peer's records. Records over it are not applied.")
    ] = written("160Mi")
    clustermesh_default_global_namespace: flags.DefaultGlobalNamespace = True
    on_cidr_overlap: Annotated[
        OnOverlap,
        typer.Option(help="What to do with a remote backend inside a local service CIDR."),
    ] = OnOverlap.WARN
    affinity_as_failover: Annotated[
        bool,
        typer.Option(help="Use service.cilium.io/affinity as the Service's failover order."),
    ] = False
    probe_peers: Annotated[
        bool,
        typer.Option(help="Probe each peer's Pod network, and avoid a peer that stops answering."),
    ] = True
    probe_address: flags.ProbeAddress = ""
    mirror_endpoints: Annotated[
        bool,
        typer.Option(help="Mirror the Endpoints of Services without a selector into slices."),
    ] = False
    clustermesh_enable_mcs_api: Annotated[
        bool, typer.Option(help="Turn the mesh's ServiceExports into ServiceImports.")
    ] = False
    exports_via: Annotated[
        ExportsVia,
        typer.Option(
            help="Who publishes this cluster's ServiceExports. auto means cilium where the Service "
            "clustermesh-apiserver exists, and our exporter elsewhere."
        ),
    ] = ExportsVia.AUTO
    clusterset_service_cidr: flags.ClustersetServiceCidr = ""
    clusterset_ip_hold_period: Annotated[
        float, duration("How long to keep a removed import's ClusterSet IP, in case it returns.")
    ] = written("10m")
    allow_exported_keys: Annotated[
        str,
        typer.Option(
            help="Exported labels and annotations to copy from a ServiceImport to its Service, "
            "slices and Consul: keys with commas between them, where * matches anything.",
            parser=_parse_key_patterns,
            metavar="KEYS",
        ),
    ] = ""
    dry_run: Annotated[bool, typer.Option(help="Log the writes instead of making them.")] = False
    leader_election: Annotated[
        bool, typer.Option(help="Write only while holding the Lease, so replicas can stand by.")
    ] = True
    http_address: Annotated[
        str, flags.listen_address("Where /healthz, /readyz and /metrics listen.")
    ] = "127.0.0.1:9891"


# Help lists the flags of the last base first.
@dataclass(frozen=True, kw_only=True)
class RunOptions(
    flags.LogFlags,
    ConsulFlags,
    DebugServerFlags,
    flags.LeaseFlags,
    flags.KubeFlags,
    _SyncFlags,
):
    def __post_init__(self) -> None:
        if self.clustermesh_heartbeat_timeout < 1:
            flags.fail("--clustermesh-heartbeat-timeout must be 1s or more")
        if self.clusterset_service_cidr and not self.clustermesh_enable_mcs_api:
            flags.fail("--clusterset-service-cidr needs --clustermesh-enable-mcs-api")
        self.check_debug_flags()
