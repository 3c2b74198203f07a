"""Runs a command on several clusters, and prints its plan, its progress and its failures."""

import asyncio
import sys
from collections.abc import Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, redirect_stdout
from typing import Any, NamedTuple, TypeVar

import typer
import yaml

from daemon.admin.mesh import clusters
from daemon.admin.mesh.clusters import UNREACHABLE, Cluster, MeshError
from daemon.cli.fixes import Access, pasteable
from daemon.cli.options.flags import users_kubeconfig
from daemon.cli.options.mesh import MeshFlags
from daemon.cli.output import NO_ANSWER, WRONG, Painted, print_aside, print_fix, print_line
from daemon.cli.prompts import confirm, warn
from daemon.runtime.findings import Finding, Severity

R = TypeVar("R")

_LEADS = {Severity.ERROR: "Error: ", Severity.WARNING: "Warning: "}


class Report:
    """Prints findings, with commands that reach the right cluster."""

    def __init__(self, options: MeshFlags) -> None:
        self._kubeconfig, self._given = options.kubeconfig, options.contexts
        # By cluster name. Until a command has learnt those, each context stands for itself.
        self.contexts = {context: context for context in options.contexts}

    def __call__(self, findings: Iterable[Finding]) -> None:
        for each in findings:
            subject = f"{each.subject}: " if each.subject else ""
            print_line(_LEADS.get(each.severity, "Note: "), subject, each.message.rstrip("."), ".")
            context = each.subject if each.subject in self._given else None
            access = Access(context, self._kubeconfig, self.contexts)
            print_fix(pasteable(each.fix, access), indent=2)


class Session(NamedTuple):
    """A command's connections. Prompts come between calls of `run`, so Ctrl-C ends one at once."""

    runner: asyncio.Runner
    clusters: list[Cluster]
    unreachable: list[Finding]
    report: Report

    def run(self, work: Coroutine[Any, Any, R]) -> R:
        return self.runner.run(work)


@contextmanager
def session(options: MeshFlags, *, need_all: bool = True) -> Iterator[Session]:
    """Connects to each context. A MeshError in the block is printed, and ends the command."""
    kubeconfig, stack = users_kubeconfig(options.kubeconfig), AsyncExitStack()
    report = Report(options)
    with asyncio.Runner() as runner:
        try:
            found, missing = runner.run(clusters.connect(stack, kubeconfig, options.contexts, warn))
            if missing and (need_all or not found):
                raise MeshError(*missing)
            yield Session(runner, found, missing, report)
        except MeshError as error:
            with redirect_stdout(sys.stderr):
                report(error.findings)
            no_answer = any(each.reason == UNREACHABLE for each in error.findings)
            raise typer.Exit(NO_ANSWER if no_answer else WRONG) from None
        except KeyboardInterrupt:
            print_aside("Interrupted. Run the same command again to continue.")
            raise typer.Exit(130) from None
        finally:
            runner.run(stack.aclose())


def print_plan(steps: Mapping[str, Sequence[str]]) -> None:
    """Prints each cluster's title, and under it what will be done there."""
    for title, lines in steps.items():
        print_line(Painted(title, "cyan"))
        for line in lines or ["nothing to change"]:
            print_line("  ", line)
    print_line()


def go_ahead(options: MeshFlags, question: str) -> bool:
    """False for a dry run. Otherwise it asks, unless --yes, and a no ends the command."""
    if options.dry_run:
        print_line("This was a dry run, and nothing was changed.")
    elif not options.yes:
        confirm(question)
    return not options.dry_run


def print_progress(context: str, text: str) -> None:
    print_line(Painted(f"{context}: ", "cyan"), text)


class _Dumper(yaml.SafeDumper):
    """Writes a text of several lines, such as a certificate, as those lines."""


_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, style="|" if "\n" in text else None
    ),
)


def print_document(data: object, *comments: str) -> None:
    """Prints one YAML document, such as a Peer's manifest."""
    print_line("---")
    for comment in comments:
        print_line("# ", comment)
    typer.echo(yaml.dump(data, Dumper=_Dumper, sort_keys=False), nl=False)
