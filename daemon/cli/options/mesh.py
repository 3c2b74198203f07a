"""The flags of the commands that work on several clusters at once."""

from dataclasses import dataclass
from typing import Annotated

import typer

from daemon.cli.options import flags


@dataclass(frozen=True, kw_only=True)
class MeshFlags:
    context: Annotated[
        list[str] | None,
        typer.Option(
            help="A cluster's kubeconfig context. Repeat it for each cluster.", metavar="NAME"
        ),
    ] = None
    kubeconfig: Annotated[
        str | None,
        typer.Option(
            help="The kubeconfig with those contexts. Default: KUBECONFIG, then ~/.kube/config.",
            metavar="FILE",
        ),
    ] = None
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False

    def __post_init__(self) -> None:
        if not self.contexts or "" in self.contexts:
            flags.fail("give each cluster's kubeconfig context: --context east --context west")

    @property
    def contexts(self) -> list[str]:
        return list(dict.fromkeys(each.strip() for each in self.context or ()))


ChartNamespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        help="The chart's namespace. Default: where it is installed, or else kube-system.",
        parser=flags.parse_dns_label,
        metavar="NAME",
    ),
]
Timeout = Annotated[float, flags.duration("How long to wait for the clusters.")]
DEFAULT_TIMEOUT = flags.written("5m")
