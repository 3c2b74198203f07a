"""The `clustermesh-lab` command. Its imports are deferred, so that `--help` is quick."""

import asyncio
import importlib.util
import io
import os
import sys
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from kube.errors import ApiError
from lab.clusters.home import default_directory
from lab.errors import LabError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


class Cluster(StrEnum):
    east = "east"
    west = "west"
    north = "north"


class Service(StrEnum):
    db = "db"
    web = "web"


OneCluster = Annotated[Cluster, typer.Argument(metavar="CLUSTER", help="east, west or north.")]
AnyCluster = Annotated[
    Cluster | None, typer.Argument(metavar="CLUSTER", help="east, west or north. Default: all.")
]


@app.callback(invoke_without_command=True)
def run(
    context: typer.Context,
    once: Annotated[bool, typer.Option("--once", help="Check the result, then exit.")] = False,
    nodes: Annotated[
        bool, typer.Option("--nodes", help="Give each cluster a real node. It needs root.")
    ] = False,
    bare: Annotated[
        bool,
        typer.Option("--bare", help="As --nodes, but install nothing: you join the clusters."),
    ] = False,
    directory: Annotated[
        Path | None,
        typer.Option(
            envvar="CLUSTERMESH_LAB_DIRECTORY",
            help="Where kubeconfigs and logs go; ~/.local/state/clustermesh-lab unless given.",
        ),
    ] = None,
    daemon_flag: Annotated[
        list[str] | None,
        typer.Option(metavar="FLAG", help="A flag for each `clustermesh-sync run`; repeatable."),
    ] = None,
    show_version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Run three Kubernetes clusters in a mesh, as local processes, until Ctrl-C.

    It needs no Docker, and root only for --nodes, with which Pods run and answer requests.
    The commands below act on a lab that is running in another terminal.
    """
    if show_version:
        print(f"clustermesh-lab {version('clustermesh-sync')}")
        raise typer.Exit
    if sys.platform != "linux":
        raise LabError("the lab runs on Linux only; elsewhere, use compose/")
    if not importlib.util.find_spec("rattler"):
        raise LabError(
            "the lab needs the `lab` extra: in the checkout, run pip install '.[lab]' or make lab"
        )
    if bare and daemon_flag:
        raise LabError("--bare starts no daemon, so it takes no --daemon-flag: leave one out")
    context.obj = (directory or default_directory()).expanduser().resolve()
    if context.invoked_subcommand is None:
        from lab.clusters.run import run_lab

        asyncio.run(run_lab(context.obj, daemon_flag or (), once=once, nodes=nodes, bare=bare))
    elif once or nodes or bare or daemon_flag:
        raise LabError(
            "--once, --nodes, --bare and --daemon-flag are for starting a lab: give them no command"
        )


@app.command()
def info(context: typer.Context) -> None:
    """Show the lab's addresses and example commands again."""
    from lab.clusters import actions

    asyncio.run(actions.info(context.obj))


@app.command(context_settings={"allow_interspersed_args": False})
def kubectl(
    context: typer.Context,
    cluster: OneCluster,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="ARGS", help="Passed to kubectl.")
    ] = None,
) -> None:
    """Run kubectl as a cluster's administrator."""
    from lab.clusters import actions

    argv, environment = asyncio.run(actions.kubectl(context.obj, cluster))
    os.execve(argv[0], [*argv, *(arguments or ())], environment)


@app.command()
def slices(context: typer.Context, cluster: AnyCluster = None) -> None:
    """List the EndpointSlices that came from other clusters."""
    from lab.clusters import actions

    asyncio.run(actions.slices(context.obj, cluster))


@app.command()
def dns(
    context: typer.Context,
    cluster: OneCluster,
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="Such as db-west-0.db.shop.")
    ] = "db.shop",
    kind: Annotated[str, typer.Option("--type", help="A record type, such as SRV.")] = "A",
) -> None:
    """Ask a cluster's CoreDNS. The status is 1 if it has no record."""
    from lab.clusters import actions

    if not asyncio.run(actions.dns(context.obj, cluster, name, kind)):
        raise typer.Exit(1)


@app.command()
def request(
    context: typer.Context,
    cluster: OneCluster,
    service: Annotated[
        str,
        typer.Argument(
            metavar="SERVICE", help="Such as web, shop/web:80 or cart.shop.svc.clusterset.local."
        ),
    ],
    count: Annotated[int, typer.Option(min=1, max=10_000, help="How many to send.")] = 100,
) -> None:
    """Send HTTP requests from a Pod, and count each cluster's answers.

    It needs a lab with --nodes. The status is 1 if a request fails.
    """
    from lab.clusters import actions

    if not asyncio.run(actions.request(context.obj, cluster, service, count)):
        raise typer.Exit(1)


@app.command()
def load(
    context: typer.Context,
    archive: Annotated[
        Path,
        typer.Argument(metavar="FILE", exists=True, dir_okay=False, help="From `docker save`."),
    ],
) -> None:
    """Load a container image into every node. It needs a lab with --nodes."""
    from lab.clusters import actions

    asyncio.run(actions.load_image(context.obj, archive))


@app.command(context_settings={"ignore_unknown_options": True})
def scale(
    context: typer.Context,
    cluster: OneCluster,
    service: Annotated[Service, typer.Argument(metavar="SERVICE", help="db or web.")],
    replicas: Annotated[int, typer.Argument(metavar="COUNT", help="The number of Pods.")],
) -> None:
    """Set the number of a demo service's Pods in one cluster."""
    from lab.clusters import actions

    asyncio.run(actions.scale(context.obj, cluster, service, replicas))


@app.command()
def cut(
    context: typer.Context,
    cluster: OneCluster,
    silent: Annotated[
        bool, typer.Option("--silent", help="Drop the traffic instead of resetting connections.")
    ] = False,
    pods: Annotated[
        bool,
        typer.Option(
            "--pods", help="Silently drop the Pods' traffic, and leave etcd alone. Needs --nodes."
        ),
    ] = False,
) -> None:
    """Cut the links to etcd between a cluster and the others, both ways.

    To make the whole cluster vanish, run it once with --silent and once with --pods.
    """
    from lab.clusters import actions

    if pods:
        asyncio.run(actions.cut_pods(context.obj, cluster))
    else:
        asyncio.run(actions.cut(context.obj, cluster, silently=silent))


@app.command()
def heal(context: typer.Context, cluster: AnyCluster = None) -> None:
    """Undo every cut of a cluster."""
    from lab.clusters import actions

    asyncio.run(actions.heal(context.obj, cluster))


def main() -> None:
    # Progress must show in a pipe too, as under CI.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    try:
        app(prog_name="clustermesh-lab")
    except (LabError, ApiError) as error:
        sys.exit(f"error: {error}")
