"""The flags of `cleanup`."""

from dataclasses import dataclass
from typing import Annotated

import typer

from daemon.cli import flags
from daemon.cli.doctor_flags import InstallationFlags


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
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before removing.")] = False
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False


@dataclass(frozen=True, kw_only=True)
class CleanupOptions(InstallationFlags, _ScopeFlags):
    pass
