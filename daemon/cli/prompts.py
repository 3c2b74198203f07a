"""Warnings and the confirmation prompt, for commands that change a cluster."""

import sys

import typer

from daemon.cli.options.flags import fail
from daemon.cli.output import print_aside


def warn(message: str) -> None:
    print_aside(f"Warning: {message}.")


def confirm(question: str) -> None:
    """Ends the command unless the answer is yes."""
    if not (sys.stdin and sys.stdin.isatty()):
        fail("nothing was changed, since there is no terminal to ask on: pass --yes to go ahead")
    typer.confirm(question, abort=True, err=True)
