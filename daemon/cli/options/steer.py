"""The flags of `drain`, `undrain`, `block` and `unblock`."""

from dataclasses import dataclass
from typing import Annotated

import typer

from daemon.cli.options import flags
from daemon.cli.options.flags import duration, written
from daemon.cli.options.mesh import ChartNamespace

_LONGEST_REASON = 256


@dataclass(frozen=True, kw_only=True)
class SteerOptions:
    cluster: Annotated[
        str,
        typer.Argument(help="The peer's name.", parser=flags.parse_cluster_name, metavar="CLUSTER"),
    ]
    reason: Annotated[
        str | None, typer.Option(help="A note that is shown with the peer's mode.", metavar="TEXT")
    ] = None
    kubeconfig: flags.Kubeconfig = None
    context: Annotated[
        list[str] | None,
        typer.Option(
            help="A cluster that imports from the peer. It may be repeated. With the context of "
            "a joined CLUSTER itself, all of its peers follow a drain.",
            metavar="NAME",
        ),
    ] = None
    namespace: ChartNamespace = None
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False
    timeout: Annotated[
        float, duration("How long to wait for the slices to change; 0s is for ever.")
    ] = written("2m")

    def __post_init__(self) -> None:
        if len(self.reason or "") > _LONGEST_REASON:
            flags.fail(f"--reason may have {_LONGEST_REASON} characters at most")
