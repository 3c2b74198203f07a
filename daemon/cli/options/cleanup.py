"""The flags of `cleanup`."""

from dataclasses import dataclass
from typing import Annotated

import typer

from daemon.cli.options import flags
from daemon.cli.options.doctor import InstallationFlags
from daemon.cli.options.export import check_cluster_id


@dataclass(frozen=True, kw_only=True)
class _ScopeFlags:
    cluster: Annotated[
        str | None,
        typer.Option(
            help="Remove only what came from this remote cluster.",
            parser=flags.parse_cluster_name,
            metavar="NAME",
        ),
    ] = None
    withdraw: Annotated[
        bool,
        typer.Option(
            "--withdraw",
            help="Withdraw this cluster from the mesh: remove its records from --etcd-config, "
            "and nothing from Kubernetes.",
        ),
    ] = False
    hand_back: Annotated[
        bool,
        typer.Option(
            "--hand-back",
            help="Remove nothing: rewrite the imported slices so that Cilium's operator can take "
            "them over without dropping an endpoint.",
        ),
    ] = False
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False


@dataclass(frozen=True, kw_only=True)
class CleanupOptions(InstallationFlags, flags.KubeFlags, _ScopeFlags):
    max_connected_clusters: Annotated[
        int,
        typer.Option(help="For --withdraw --cluster-id: as given to `export`.", metavar="COUNT"),
    ] = 255

    def __post_init__(self) -> None:
        if self.hand_back and (self.withdraw or self.etcd_config):
            flags.fail(
                "--hand-back is for imported slices: leave out --withdraw and --etcd-config, "
                "which are for the exporter"
            )
        if self.hand_back and self.cluster:
            flags.fail("Cilium's operator takes over every cluster's slices: leave out --cluster")
        if self.withdraw and not self.etcd_config:
            flags.fail("--withdraw needs --etcd-config and --cluster-name, as given to `export`")
        if self.etcd_config and not self.withdraw:
            flags.fail(
                "--etcd-config is for --withdraw: add that, or leave it out to remove slices"
            )
        if self.withdraw and self.cluster:
            flags.fail(
                "--cluster removes a remote cluster's slices: --withdraw takes --cluster-name"
            )
        if self.withdraw:
            check_cluster_id(self.cluster_id or 1, self.max_connected_clusters)
        super().__post_init__()
