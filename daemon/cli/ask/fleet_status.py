"""`status` for several clusters: how each sees the others, and what is wrong, causes first."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from daemon.cli.ask.findings import print_finding, print_problems
from daemon.cli.ask.health import wait_until_well
from daemon.cli.ask.session import mention_skipped, run, with_fixes
from daemon.cli.ask.status import notes_of, pods_of, state_of
from daemon.cli.options.ask import StatusOptions
from daemon.cli.output import (
    WRONG,
    Format,
    Painted,
    print_aside,
    print_data,
    print_line,
    print_table,
)
from daemon.debug.client import ask_each
from daemon.debug.target import Target
from daemon.debug.v1 import debug_pb2 as pb
from daemon.fleet.causes import listed
from daemon.fleet.data import is_healthy, status_data
from daemon.fleet.follow import Follower
from daemon.fleet.model import Cluster, Fleet, Link, Presence, Problem
from daemon.fleet.problems import as_awaited
from daemon.runtime.findings import Severity

_MOST_PROBLEMS = 20
_POLL_PERIOD = 1.0


def show(options: StatusOptions) -> int:
    fleet, gave_up = run(_ask(options, options.targets()))
    mention_skipped(fleet.skipped, none_left=not fleet.clusters)
    timeouts = [
        Problem(Severity.ERROR, "TimedOut", each.name, f"{each.name}: {gave_up[each.context]}")
        for each in fleet.clusters
        if each.context in gave_up
    ]
    fleet = with_fixes(replace(fleet, problems=[*fleet.problems, *timeouts]), options)
    if options.output is Format.TABLE:
        print_fleet(fleet)
    else:
        data = status_data(fleet)
        for each in data["contexts"]:
            each["error"] = each["error"] or gave_up.get(each["context"], "")
        print_data(data, options.output)
    return fleet.exit_status


async def _ask(options: StatusOptions, targets: list[Target]) -> tuple[Fleet, dict[str, str]]:
    """Returns the fleet, and by context what --wait gave up on."""
    if not options.wait:
        return await Follower(targets).once(), {}
    deadline = time.monotonic() + (options.timeout or math.inf)
    gave_up, said = {}, ""

    async def wait(target: Target) -> None:
        _, awaited = await wait_until_well(
            target, options.timeout, lambda text: print_aside(f"{target.name}: {text}"), fleet=True
        )
        if awaited:
            gave_up[target.name] = f"gave up after {options.timeout:g}s, waiting for {awaited}"

    await ask_each(targets, wait)
    while True:  # some faults, such as a one-way peering, show in no one cluster's status
        fleet = as_awaited(await Follower(targets).once())
        if fleet.exit_status != WRONG or time.monotonic() > deadline:
            return fleet, gave_up
        problem = next(each for each in fleet.problems if each.fails)
        if (text := f"Waiting for the end of {problem.reason} in {problem.cluster}") != said:
            print_aside(said := text)
        await asyncio.sleep(_POLL_PERIOD)


def print_fleet(fleet: Fleet) -> None:
    readers = {reader for reader, _ in fleet.links}
    peers = {peer for _, peer in fleet.links}
    rows = [
        each
        for each in fleet.clusters
        if each.presence is not Presence.NOT_ASKED or each.name in readers
    ]
    named = (each.mesh_name for each in fleet.clusters if each.status or each.name in peers)
    columns = list(dict.fromkeys(named))
    print_table(
        ("CONTEXT", "CLUSTER", "STATUS", *(f"SEES {name}" for name in columns)),
        (
            (*_identity(each, peers), _verdict(each, fleet), *_cells(each, fleet, columns, _etcd))
            for each in rows
        ),
    )
    if peers:
        print_line()
        print_table(
            ("CLUSTER", *(f"PODS OF {name}" for name in columns)),
            ((c.name, *_cells(c, fleet, columns, _pods)) for c in rows if c.name in readers),
        )
    notes = list(_notes(fleet))
    if fleet.problems or notes:
        print_line()
    print_problems(fleet.problems, limit=_MOST_PROBLEMS, rest="-o json lists all")
    for subject, note in notes:
        print_finding(note, subject)


def _identity(cluster: Cluster, peers: set[str]) -> tuple[str, str]:
    is_named = cluster.status or cluster.name in peers
    return cluster.context or "-", cluster.name if is_named else "?"


def _verdict(cluster: Cluster, fleet: Fleet) -> str:
    if cluster.presence is Presence.NO_ANSWER:
        return Painted(cluster.presence, "red")
    healthy = is_healthy(cluster, fleet)
    if cluster.status is None:
        return cluster.presence if healthy else Painted(f"failing,{cluster.presence}", "red")
    words = ["ok" if healthy else "failing"]
    if cluster.status.replica.HasField("declared_drain"):
        words.append("drained")
    if cluster.presence is Presence.OLDER_RELEASE:
        words.append(cluster.presence)
    return Painted(",".join(words), "red" if not healthy else "blue" if words[1:] else "green")


def _cells(
    cluster: Cluster, fleet: Fleet, columns: list[str], show: Callable[[Link], str]
) -> list[str]:
    links = [fleet.links.get((cluster.name, name)) for name in columns]
    missing = "no peer" if cluster.status or any(links) else "?"
    if cluster.presence is Presence.EXPORTER_ONLY:
        missing = "-"
    return [
        show(link) if link else "-" if name == cluster.mesh_name else missing
        for name, link in zip(columns, links, strict=True)
    ]


def _etcd(link: Link) -> str:
    return state_of(link.reported or pb.Cluster(state=link.etcd))


def _pods(link: Link) -> str:
    return pods_of(link.reported or pb.Cluster(pod_network=pb.PodNetwork(verdict=link.pods)))


def _notes(fleet: Fleet) -> Iterator[tuple[str, pb.Step]]:
    """The daemons' notes. Those that say the same are one, with the clusters that give it."""
    same: defaultdict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for cluster in fleet.clusters:
        for step in notes_of(cluster.status) if cluster.status else ():
            same[step.reason, step.detail].append((cluster.name, step.cluster))
    for (reason, detail), ends in same.items():
        givers, peers = (dict.fromkeys(filter(None, each)) for each in zip(*ends, strict=True))
        subject = f"{listed(peers)}, seen from {listed(givers)}" if peers else listed(givers)
        yield subject, pb.Step(level=pb.LEVEL_NOTE, reason=reason, detail=detail)
    if hearsay := dict.fromkeys(link.reader for link in fleet.links.values() if not link.reported):
        detail = "these rows repeat what each cluster's daemon last wrote to its member record"
        yield listed(hearsay), pb.Step(level=pb.LEVEL_NOTE, reason="MemberRecord", detail=detail)
