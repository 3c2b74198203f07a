"""`python -m bench`: measures, and prints the tables of docs/reference/performance.md."""

import compileall
import gc
import os
import sys
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from bench import report, subjects
from bench.local import Local
from bench.measure import Rows
from bench.progress import announce, noting_stolen_time, say
from bench.remote import Load, Remotes, remotes
from bench.scenarios import (
    crash,
    dns,
    export,
    isolation,
    large,
    mcs,
    scaling,
    standard,
    steering,
    tail,
    top,
)
from bench.scenarios.capacity.scenario import capacity
from bench.scenarios.mesh import at_rest, join, latency, listener, probes
from lab.errors import LabError
from lab.host.files import scratch_directory
from lab.host.process import Process


class Scenario(StrEnum):
    STANDARD = "standard"
    TAIL = "tail"
    CRASH = "crash"
    BUSY = "busy"
    MANY_PEERS = "many-peers"
    TENFOLD = "tenfold"
    TWENTYFOLD = "twentyfold"
    CAPACITY = "capacity"
    EXPORT = "export"
    LISTENER = "listener"
    FLOOD = "flood"
    UNWANTED = "unwanted"
    STEERING = "steering"
    JOIN = "join"
    JOINED = "joined"
    JOINED_AT_REST = "joined-at-rest"
    CUT_PODS = "cut-pods"
    PROBING = "probing"
    IMPORTS = "imports"
    TENFOLD_IMPORTS = "tenfold-imports"
    EXPORT_TO_DNS = "export-to-dns"
    DNS = "dns"
    LARGE_DNS = "large-dns"
    TOP = "top"


_ALONE = {
    Scenario.TAIL: tail.tail,
    Scenario.CRASH: crash.crash,
    Scenario.BUSY: scaling.busy,
    Scenario.MANY_PEERS: scaling.many_peers,
    Scenario.TENFOLD: large.tenfold,
    Scenario.TWENTYFOLD: large.twentyfold,
    Scenario.CAPACITY: capacity,
    Scenario.EXPORT: export.export,
    Scenario.LISTENER: listener.listener,
    Scenario.FLOOD: isolation.flood,
    Scenario.UNWANTED: isolation.unwanted,
    Scenario.STEERING: steering.steering,
    Scenario.JOIN: join.join,
    Scenario.JOINED: latency.joined,
    Scenario.JOINED_AT_REST: at_rest.at_rest,
    Scenario.CUT_PODS: probes.pod_network_cut,
    Scenario.PROBING: probes.probing,
    Scenario.IMPORTS: mcs.imports,
    Scenario.TENFOLD_IMPORTS: mcs.tenfold_imports,
    Scenario.EXPORT_TO_DNS: mcs.export_to_dns,
    Scenario.DNS: dns.beside_coredns,
    Scenario.LARGE_DNS: dns.large_zone,
    Scenario.TOP: top.top,
}
_NEED_ROOT = (Scenario.JOIN, Scenario.JOINED_AT_REST, Scenario.CUT_PODS, Scenario.PROBING)


async def _compare(directory: Path, peer: Path | None, rounds: int) -> report.Results:
    """Runs the standard load on each subject in turn, so that machine noise affects them alike."""
    writers: dict[str, Callable[[Local, Remotes], Process]] = {report.OURS: subjects.daemon}
    if peer:
        writers[report.TUNED] = partial(subjects.operator, program=peer)
    results: report.Results = {name: [] for name in (report.FLOOR, report.BURNING, *writers)}

    def record(name: str, figures: standard.Figures) -> None:
        results[name].append(figures)
        say(f"{name}: {figures}")
        gc.collect()

    async with remotes(directory, Load()) as mesh:
        for number in range(1, rounds + 1):
            announce(f"round {number} of {rounds}")
            for at, (name, writer) in enumerate(writers.items()):
                record(name, await standard.measure(directory / f"{number}-{at}", mesh, writer))
            ours = results[report.OURS][-1]
            floors = await standard.measure_floors(directory / f"{number}-floor", mesh, ours)
            for name, figures in zip((report.FLOOR, report.BURNING), floors, strict=True):
                record(name, figures)
    return results


async def _run(
    scenarios: list[Scenario], peer: Path | None, rounds: int, chart: Path | None
) -> None:
    rows: Rows = {}
    for number, scenario in enumerate(scenarios, 1):
        announce(f"scenario {number} of {len(scenarios)}: {scenario}")
        with scratch_directory(in_memory=False) as directory, noting_stolen_time():
            if scenario is Scenario.STANDARD:
                results = await _compare(directory, peer, rounds)
                print(report.comparison(results), end="\n\n", flush=True)
                if chart:
                    chart.write_text(report.chart(results))
            else:
                for title, result in (await _ALONE[scenario](directory)).items():
                    say(f"{title}: {result}")
                    rows[title] = result
        gc.collect()
    if rows:
        print(report.scenarios(rows))


def main(
    peer: Annotated[
        Path | None,
        typer.Option(help="A cilium-operator binary to measure too.", exists=True, dir_okay=False),
    ] = None,
    only: Annotated[list[Scenario] | None, typer.Option(help="Run just these scenarios.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="How often to run the standard load.")] = 3,
    chart: Annotated[Path | None, typer.Option(help="Where to write the chart, as SVG.")] = None,
) -> None:
    """Measure the daemon on real servers. Run nothing else on the machine meanwhile."""
    if peer and not os.access(peer, os.X_OK):
        raise typer.BadParameter(f"{peer} is not executable", param_hint="--peer")
    for package in ("clustermesh", "daemon", "kube"):  # an installed copy is precompiled too
        compileall.compile_dir(Path(__file__).parent.parent / package, quiet=1)
    scenarios = only or list(Scenario)
    if not only and os.geteuid() != 0:
        announce(f"leaving out the scenarios that need root: {', '.join(_NEED_ROOT)}")
        scenarios = [each for each in scenarios if each not in _NEED_ROOT]
    gc.disable()  # a collection here would be timed as the subject's latency
    try:
        uvloop.run(_run(scenarios, peer and peer.absolute(), rounds, chart))
    except LabError as error:
        sys.exit(f"Error: {error}")


typer.run(main)
