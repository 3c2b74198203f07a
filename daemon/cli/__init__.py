"""The `clustermesh-sync` command: parses flags, and prints results."""

import os
from typing import Annotated

import typer

from daemon.cli.commands import COMMANDS
from daemon.cli.environment import CheckedGroup
from daemon.cli.options.flags import add_command

app = typer.Typer(
    name="clustermesh-sync",
    help="Writes the backends of Cilium ClusterMesh services to local EndpointSlices.",
    cls=CheckedGroup,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in COMMANDS:
    add_command(app, command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"clustermesh-sync {version('clustermesh-sync')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    pass


def main() -> None:
    # gRPC's core reads these on import. It would log each failed handshake in its own format.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    app(prog_name="clustermesh-sync")
