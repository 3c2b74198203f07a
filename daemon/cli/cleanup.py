"""The `cleanup` command and its flags."""

from dataclasses import dataclass
from typing import Annotated

import typer

from daemon.cli import flags
from daemon.cli.doctor import InstallationFlags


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


def cleanup(options: CleanupOptions) -> None:
    """Show what the daemon wrote and, once confirmed, remove it.

    Without --cluster it removes everything, but not while a daemon leads or Cilium's sync
    is on. Exits with 1 if it refused, was not confirmed, or something remains.
    """
    from daemon.cleanup.removal import clean_up

    clean_up(options)
