"""Prints the table of whose Pods reach whose, with which `join` ends."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from daemon.cli.mesh.session import Report
from daemon.cli.output import Painted, print_line, print_table
from daemon.imports.health import Reach
from daemon.imports.reasons.pod_network import PROBES_OFF, reported_pod_network
from daemon.local.mesh.peer import Peer
from daemon.runtime.findings import Finding, Severity, some

_COLOURS: dict[str, str] = {
    Reach.REACHABLE: "green",
    Reach.NEVER_ANSWERED: "red",
    Reach.UNREACHABLE: "red",
}


def print_pod_paths(peers_of: Mapping[str, Mapping[str, Peer]], report: Report) -> None:
    """`peers_of` has each cluster's Peers of other clusters, by the cluster's name."""
    others = sorted({name for peers in peers_of.values() for name in peers})
    if not others:
        return
    columns = list(dict.fromkeys([*peers_of, *others]))
    print_line()
    print_table(
        ("PODS OF", *(f"TO {name}" for name in columns)),
        (
            (own, *("-" if name == own else _cell(peers.get(name)) for name in columns))
            for own, peers in peers_of.items()
        ),
    )
    if findings := list(_findings(peers_of)):
        print_line()
        report(findings)


def _cell(peer: Peer | None) -> str:
    verdict = (peer.status.pods or Reach.NOT_PROBED) if peer else "no peer"
    return Painted(verdict, _COLOURS[verdict]) if verdict in _COLOURS else verdict


def _findings(peers_of: Mapping[str, Mapping[str, Peer]]) -> Iterator[Finding]:
    """One finding for each cause, with the paths that have it. None of them fails the join."""
    paths: defaultdict[Finding, list[str]] = defaultdict(list)
    for own, peers in peers_of.items():
        for name, peer in sorted(peers.items()):
            found = reported_pod_network(peer)
            if found and found.severity is not Severity.OK:
                path = own if found.reason == PROBES_OFF else f"{own} to {name}"
                paths[replace(found, cluster="")].append(path)
    for found, listed in paths.items():
        severity = min(found.severity, Severity.WARNING)
        yield replace(found, subject=some(dict.fromkeys(listed), 10), severity=severity)
