"""The fleet as plain data, for `-o json` and `-o yaml`."""

from collections.abc import Iterable
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from daemon.fleet.model import Cluster, Fleet, Journey, Link, Presence, Problem, ServiceRow

Data = dict[str, Any]


def as_data(message: Message) -> Data:
    """Protobuf's JSON form, with zeros and empty lists kept so that scripts need no defaults."""
    return MessageToDict(message, always_print_fields_with_no_presence=True)


def is_healthy(cluster: Cluster, fleet: Fleet) -> bool:
    """Whether no problem that fails the fleet is in the cluster, or is seen from it."""
    failing = (each for each in fleet.problems if each.fails)
    return not any(cluster.name in (each.cluster, *each.seen_by) for each in failing)


def status_data(fleet: Fleet) -> Data:
    return {
        "healthy": not fleet.exit_status,
        "contexts": [
            _context(each) | {"healthy": is_healthy(each, fleet), "status": _status(each)}
            for each in fleet.clusters
            if each.answer
        ],
        "skipped": list(fleet.skipped),
        "clusters": [
            {"name": each.name, "context": each.context, "presence": str(each.presence)}
            for each in fleet.clusters
        ],
        "links": [_link(each) for each in fleet.links.values()],
        "problems": [_problem(each) for each in fleet.problems],
        "expiries": [
            {"time": _time(each.time), "cluster": each.cluster, "what": each.what}
            for each in fleet.expiries
        ],
    }


def services_data(fleet: Fleet, rows: Iterable[ServiceRow]) -> Data:
    shown = [each.context for each in fleet.importers]
    return {
        "contexts": [_context(each) for each in fleet.clusters if each.answer],
        "skipped": list(fleet.skipped),
        "services": [
            {
                **row.key._asdict(),
                "hasProblem": row.has_problem,
                "problem": row.problem and as_data(row.problem),
                "contexts": {c: as_data(row.cells[c].state) for c in shown if c in row.cells},
            }
            for row in rows
        ],
    }


def journey_data(journey: Journey) -> Data:
    answered = [
        {"context": context, "error": "", "explanation": as_data(answer)}
        for context, answer in journey.answers.items()
    ]
    failed = [
        {"context": context, "error": str(error), "explanation": None}
        for context, error in journey.errors.items()
    ]
    return {
        "verdict": as_data(journey.verdict),
        "foundIn": journey.found_in,
        "legs": [
            {"exporter": leg.exporter, "importer": leg.importer, "verdict": as_data(leg.verdict)}
            for leg in journey.legs
        ],
        "contexts": answered + failed,
    }


def _context(cluster: Cluster) -> Data:
    failed = cluster.presence is Presence.NO_ANSWER
    return {
        "context": cluster.context,
        "cluster": cluster.name,
        "presence": str(cluster.presence),
        "error": str(cluster.answer.error) if cluster.answer and failed else "",
    }


def _status(cluster: Cluster) -> Data | None:
    return cluster.status and as_data(cluster.status)


def _link(link: Link) -> Data:
    return {
        "reader": link.reader,
        "peer": link.peer,
        "etcd": link.etcd,
        "pods": link.pods,
        "etcdRoundTripSeconds": link.etcd_round_trip,
        "podsRoundTripSeconds": link.pods_round_trip,
        "mode": link.mode or "Active",
        "fromMemberRecord": link.reported is None,
    }


def _problem(problem: Problem) -> Data:
    return {
        "level": f"LEVEL_{problem.severity.name}",
        "reason": str(problem.reason),
        "cluster": problem.cluster,
        "detail": problem.message,
        "fix": problem.fix,
        "seenBy": list(problem.seen_by),
        "service": problem.service and problem.service._asdict(),
        "services": problem.services,
        "fails": problem.fails,
    }


def _time(seconds: float) -> str:
    return Timestamp(seconds=int(seconds)).ToJsonString()
