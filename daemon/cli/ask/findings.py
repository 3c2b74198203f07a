"""Prints a finding, marked and coloured by its severity."""

from collections.abc import Sequence

from daemon.cli.output import Painted, print_fix, print_line, print_wrapped
from daemon.debug.v1 import debug_pb2 as pb
from daemon.fleet.model import Problem

_MARKS = {
    pb.LEVEL_OK: ("ok", "green"),
    pb.LEVEL_NOTE: ("note", "blue"),
    pb.LEVEL_WARNING: ("WARN", "yellow"),
    pb.LEVEL_ERROR: ("FAIL", "red"),
}


def is_wrong(step: pb.Step) -> bool:
    return step.level >= pb.LEVEL_WARNING


def paint(text: str, step: pb.Step) -> Painted:
    return Painted(text, _MARKS[step.level][1])


def mark(step: pb.Step) -> Painted:
    return paint(f"{_MARKS[step.level][0]:<6}", step)


def print_finding(step: pb.Step, subject: str = "") -> None:
    """Prints one finding, with its fix if something is wrong."""
    subject = " ".join(filter(None, (subject, step.cluster)))
    print_wrapped([mark(step)], f"{subject}{': ' if subject else ''}{step.reason}: {step.detail}")
    if is_wrong(step):
        print_fix(step.fix, indent=6)


def print_problems(problems: Sequence[Problem], *, limit: int, rest: str) -> None:
    """Prints the fleet's first problems. `rest` says how to see those over the limit."""
    for each in problems[:limit]:
        level = pb.Level.ValueType(each.severity)
        print_finding(pb.Step(level=level, reason=each.reason, detail=each.message, fix=each.fix))
    if len(problems) > limit:
        print_line(f"      and {len(problems) - limit} more; {rest}")
