"""The list of commands. Each docstring is that command's `--help` text.

A command imports its implementation only when it runs, which keeps `--help` quick.
"""

import typer

from daemon.cli.options.ask import (
    ExplainOptions,
    FilterOptions,
    ServicesOptions,
    StatusOptions,
    TopOptions,
)
from daemon.cli.options.cleanup import CleanupOptions
from daemon.cli.options.dns import DnsOptions
from daemon.cli.options.doctor import CrdsOptions, DoctorCommand
from daemon.cli.options.export import ExportOptions, read_etcd_config
from daemon.cli.options.join import JoinOptions, LeaveOptions
from daemon.cli.options.rotate import RotateOptions
from daemon.cli.options.run import RunOptions
from daemon.cli.options.steer import SteerOptions
from daemon.cli.process import prepare_to_import, run_until_signal


def run(options: RunOptions) -> None:
    """Sync remote backends to local EndpointSlices until stopped."""
    prepare_to_import()
    from daemon import app, settings
    from daemon.cli.settings import settings_from

    run_until_signal(app.run(settings_from(options, settings.Settings)), options)


def export(options: ExportOptions) -> None:
    """Publish this cluster's global Services to an etcd until stopped."""
    prepare_to_import()
    etcd = read_etcd_config(options.etcd_config, options.mesh)
    from daemon import export_app, settings
    from daemon.cli.settings import settings_from

    chosen = settings_from(options, settings.ExportSettings)
    run_until_signal(export_app.export(chosen, etcd), options)


def dns(options: DnsOptions) -> None:
    """Answer DNS queries for clusterset.local until stopped.

    It answers from this cluster's ServiceImports. Have the cluster's DNS forward that zone to it.
    """
    prepare_to_import()
    from daemon import app, settings
    from daemon.cli.settings import settings_from

    run_until_signal(app.dns(settings_from(options, settings.DnsSettings)), options)


def status(options: StatusOptions) -> None:
    """Show the daemon's role and each remote cluster's state.

    With --kubeconfig or --context it asks that cluster's leader. With several contexts, or
    --all-contexts, it shows how each cluster sees the others and what is wrong, causes first.

    Exit status: 0 if all is well, 1 if not, 2 if the daemon does not answer.
    """
    from daemon.cli.ask import fleet_status, status

    raise typer.Exit((fleet_status if options.asks_several else status).show(options))


def services(options: ServicesOptions) -> None:
    """List the remote services, or one service's backends.

    With several contexts, --all-contexts or --problems, it prints a row for each service and a
    column for each cluster.

    Exit status: 0, or 1 if the named service has no record or --problems finds any, or 2 if a
    daemon does not answer.
    """
    from daemon.cli.ask import fleet_services, services

    by_cluster = options.asks_several or options.problems
    raise typer.Exit((fleet_services if by_cluster else services).show(options))


def explain(options: ExplainOptions) -> None:
    """Say why a Service has, or lacks, its remote endpoints.

    With several contexts, or --all-contexts, it follows the Service from each exporter to each
    importer, and starts with the first thing that is wrong.

    Exit status: 0 if nothing is wrong, 1 if something is, 2 if a daemon does not answer.
    """
    from daemon.cli.ask import explain, fleet_explain

    raise typer.Exit((fleet_explain if options.asks_several else explain).show(options))


def top(options: TopOptions) -> None:
    """Show the clusters, their links and their services live, problems first.

    Give --all-contexts, or --context for each cluster. It only reads, and ? lists its keys. With
    --once or -o, or in a pipe, it prints one frame.

    Exit status: 0 when you quit. For one frame it is that of status.
    """
    from daemon.cli.top.command import show

    raise typer.Exit(show(options))


def watch(options: FilterOptions) -> None:
    """Print remote changes and local writes as they happen.

    Exit status: 0 after Ctrl-C, 2 if the daemon ends the stream.
    """
    from daemon.cli.ask.watch import show

    show(options)


def diff(options: FilterOptions) -> None:
    """Compare what remote clusters publish with the local slices.

    Exit status: 0 if they are equal, 1 if they differ, 2 if the daemon does not answer, 3 if no
    difference was found but not everything could be compared.
    """
    from daemon.cli.ask.diff import show

    raise typer.Exit(show(options))


def drain(options: SteerOptions) -> None:
    """Move traffic away from a peer.

    The peer's endpoints become reserves: they stay in the slices, but are not ready. A Service that
    has no other ready endpoint keeps the peer's, and is listed as spared. Cilium's datapath obeys
    this for imports, but not for its own global Services.

    Exit status: 0 once the slices show the change, 1 if they do not, 2 if the apiserver does not
    answer or refuses the request.
    """
    _steer(options, "drain")


def undrain(options: SteerOptions) -> None:
    """Use a drained peer's endpoints again. Exit status: as for drain."""
    _steer(options, "undrain")


def block(options: SteerOptions) -> None:
    """Remove all of a peer's endpoints, and keep them out.

    Unlike drain, it also removes a Service's last endpoints. Exit status: as for drain.
    """
    _steer(options, "block")


def unblock(options: SteerOptions) -> None:
    """Import from a blocked peer again. Exit status: as for drain."""
    _steer(options, "unblock")


def _steer(options: SteerOptions, command: str) -> None:
    from daemon.cli.steer import steer

    raise typer.Exit(steer(options, command))


def join(options: JoinOptions) -> None:
    """Join clusters, so that each can use the Services that the others export.

    It installs the chart with helm where that is missing, gives each cluster the others' Peers, and
    has its DNS forward clusterset.local. It checks every cluster before it changes any, and can be
    run again at any time. With one context it prints that cluster's Peer, for another team.

    Exit status: 0 once each cluster reads the others, 1 if not, 2 if an apiserver does not answer.
    """
    from daemon.cli.mesh.join import join_clusters

    join_clusters(options)


def leave(options: LeaveOptions) -> None:
    """Remove a cluster from the mesh, even one that is dead.

    It deletes that cluster's Peer in each given cluster. If the cluster itself is given and
    answers, it deletes all its Peers too. The chart stays installed.

    Exit status: 0, or 1 if another member did not answer or refused, or 2 if no cluster answers.
    """
    from daemon.cli.mesh.leave import remove_member

    remove_member(options)


def rotate(options: RotateOptions) -> None:
    """Replace the CA of each given cluster, with no gap.

    A new CA signs only once every peer trusts it. If a member is dead or was not given, this stops
    with the old CA still signing, and prints the Peer to hand over. Run it again to finish.

    Exit status: 0 once the CAs are replaced, 1 if it stopped, 2 if an apiserver does not answer.
    """
    from daemon.cli.mesh.rotate import replace_authorities

    replace_authorities(options)


def doctor(options: DoctorCommand) -> None:
    """Check each peer, the daemon's permissions and Cilium's config.

    With --context or --kubeconfig, that cluster's daemon runs the checks, with its own settings.
    Where none runs, doctor checks what it can from here. With several contexts it prints a row for
    each. With --etcd-config it checks the exporter instead.

    Exit status: 1 if a check failed, otherwise 0, even with warnings.
    """
    from daemon.cli.doctor.command import examine_and_print

    raise typer.Exit(examine_and_print(options))


def cleanup(options: CleanupOptions) -> None:
    """Show what the daemon wrote and, once confirmed, remove it.

    Without --cluster it removes everything, but refuses while a daemon leads or Cilium's sync is
    on. With --withdraw it removes what the exporter wrote instead. With --hand-back it removes
    nothing, and prepares the slices for Cilium's operator.

    Exit status: 1 if it refused, was not confirmed, or something remains.
    """
    from daemon.cli.cleanup import clean_up, withdraw
    from daemon.cli.hand_back import hand_back

    (hand_back if options.hand_back else withdraw if options.withdraw else clean_up)(options)


def crds(options: CrdsOptions) -> None:
    """Print this release's CRDs, for `kubectl apply --server-side -f -`."""
    from daemon.admin.mesh.join.helm import CHART

    for path in sorted(CHART.glob("files/mcs/*.yaml" if options.mcs else "crds/*.yaml")):
        typer.echo(f"---\n{path.read_text(encoding='utf-8')}", nl=False)


COMMANDS = (
    *(run, export, dns),
    *(status, services, explain, top, watch, diff),
    *(drain, undrain, block, unblock),
    *(join, leave, rotate),
    *(doctor, cleanup, crds),
)
