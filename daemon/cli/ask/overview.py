"""`status` for several contexts: one table of how each cluster sees the others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from daemon.cli.ask.client import as_data
from daemon.cli.ask.findings import print_finding
from daemon.cli.ask.health import first_problem, get_status
from daemon.cli.ask.status import findings_of, pods_of, state_of
from daemon.cli.ask.threads import in_thread
from daemon.cli.options.ask import StatusOptions
from daemon.cli.output import (
    NO_ANSWER,
    WRONG,
    Format,
    Painted,
    print_aside,
    print_data,
    print_line,
    print_table,
)
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.no_answer import NoAnswerError


@dataclass(frozen=True)
class _Answer:
    """One context's status. `error` says why it has none, or what --wait gave up on."""

    context: str
    status: pb.ListClustersResponse | None
    error: str

    @property
    def exit_status(self) -> int:
        if self.status is None:
            return NO_ANSWER
        return WRONG if self.error or first_problem(self.status) else 0


def show(options: StatusOptions) -> int:
    asked = [in_thread(partial(_ask, options, context)) for context in options.contexts]
    answers = [each.result() for each in asked]
    if options.output is Format.TABLE:
        _print(answers)
    else:
        contexts = [
            {
                "context": each.context,
                "healthy": not each.exit_status,
                "error": each.error,
                "status": each.status and as_data(each.status),
            }
            for each in answers
        ]
        print_data({"contexts": contexts}, options.output)
    return max(each.exit_status for each in answers)


def _ask(options: StatusOptions, context: str) -> _Answer:
    try:
        status, awaited = get_status(options, context, lambda t: print_aside(f"{context}: {t}"))
    except NoAnswerError as error:
        return _Answer(context, None, str(error))
    gave_up = awaited and f"gave up after {options.timeout:g}s, waiting for {awaited}"
    return _Answer(context, status, gave_up)


def _print(answers: list[_Answer]) -> None:
    statuses = [each.status for each in answers if each.status]
    own = [status.replica.cluster_name for status in statuses]
    peers = sorted({cluster.name for status in statuses for cluster in status.clusters})
    columns = list(dict.fromkeys([*own, *peers]))  # the rows' order, so that the diagonal shows
    headers = ("CONTEXT", "CLUSTER", "STATUS", *(f"SEES {name}" for name in columns))
    print_table(headers, (_row(each, columns) for each in answers))
    if peers:
        print_line()
        headers = ("CONTEXT", *(f"PODS OF {name}" for name in columns))
        print_table(headers, ((each.context, *_cells(each, columns, pods_of)) for each in answers))
    findings = [(each.context, finding) for each in answers for finding in _findings(each)]
    if findings:
        print_line()
    for context, finding in findings:
        print_finding(finding, f"{context} sees" if finding.cluster else context)


def _row(answer: _Answer, columns: list[str]) -> tuple[str, ...]:
    cells = _cells(answer, columns, state_of)
    if answer.status is None:
        return answer.context, "?", Painted("no answer", "red"), *cells
    replica = answer.status.replica
    verdict = Painted("failing", "red") if answer.exit_status else Painted("ok", "green")
    if replica.HasField("declared_drain"):
        verdict = Painted(f"{verdict},drained", "red" if answer.exit_status else "blue")
    return answer.context, replica.cluster_name, verdict, *cells


def _cells(answer: _Answer, columns: list[str], show: Callable[[pb.Cluster], str]) -> list[str]:
    if answer.status is None:
        return ["?" for _ in columns]
    cells = {answer.status.replica.cluster_name: "-"}
    cells |= {cluster.name: show(cluster) for cluster in answer.status.clusters}
    return [cells.get(name, "no peer") for name in columns]


def _findings(answer: _Answer) -> list[pb.Step]:
    found = findings_of(answer.status) if answer.status else []
    if answer.error:
        reason = "TimedOut" if answer.status else "NoAnswer"
        found.append(pb.Step(level=pb.LEVEL_ERROR, reason=reason, detail=answer.error))
    return found
