"""The pages that are plain lists: the problems, the changes, and what expires."""

import time
from collections.abc import Sequence

from daemon.cli.output import age
from daemon.cli.top.lines import (
    BAD,
    BOLD,
    DIM,
    MARK_WIDTH,
    PLAIN,
    WARNING,
    Line,
    column,
    cut,
    line,
    mark,
    wrapped,
)
from daemon.cli.top.page import Page, ProblemKey, Row, View, page_of, text_rows
from daemon.fleet.model import Presence, Problem

_WIDEST_NAME = 20
_NARROW = 90
_SOON = 14 * 86400


def matching_problems(view: View) -> list[Problem]:
    return [p for p in view.fleet.problems if view.matches(p.reason, p.cluster, p.message)]


def problems_page(view: View) -> Page:
    if problems := matching_problems(view):
        return page_of(row for each in problems for row in problem_rows(each, view.width))
    if any(each.presence is Presence.ASKING for each in view.fleet.clusters):
        return view.nothing("None so far. Not every cluster has answered yet.")
    if not view.fleet.listed:
        return view.nothing("None so far. The services are still being listed.")
    return view.nothing("Nothing is wrong." if view.fleet.clusters else "No cluster was found.")


def problem_rows(problem: Problem, width: int, most: int | None = None) -> list[Row]:
    """A problem on at most so many lines. Its cluster and cause come first, so they always show."""
    title = " ".join(filter(None, (problem.cluster, problem.reason)))
    lead = line(mark(problem.severity), (f"{title}:", BOLD), " ")
    lines = wrapped(lead, problem.message, width, MARK_WIDTH)
    if most and len(lines) > most:
        rest = [*lines[most - 1], *line(" "), *lines[most][1:], *line(" " * width)]
        lines[most - 1 :] = [cut(rest, width)]
    return [(ProblemKey.of(problem), lines[0]), *text_rows(lines[1:])]


def changes_page(view: View) -> Page:
    changes = [each for each in view.fleet.changes if view.matches(each.cluster, each.text)]
    if not changes:
        return view.nothing("Nothing has changed since this view opened.")
    width = _name_width([each.cluster for each in changes])

    def draw(index: int) -> Line:
        change = changes[index]
        when = f"{age(view.now - change.time)} ago".rjust(9) if view.width > _NARROW else ""
        return line(
            (f"{clock(change.time)}{when}  ", DIM),
            mark(change.severity),
            f"{column(change.cluster, width)}  ",
            change.text,
        )

    return Page(changes, draw)


def expiries_page(view: View) -> Page:
    expiries = [each for each in view.fleet.expiries if view.matches(each.cluster, each.what)]
    if not expiries:
        return view.nothing("Nothing is known to expire.")

    def draw(index: int) -> Line:
        expiry = expiries[index]
        left = expiry.time - view.now
        when = f"in {age(left)}" if left > 0 else "EXPIRED"
        style = BAD if left <= 0 else WARNING if left < _SOON else PLAIN
        date = time.strftime("%Y-%m-%d %H:%M", time.gmtime(expiry.time))
        return line((f"{date}  ", DIM), (when.ljust(10), style), expiry.what)

    return Page(expiries, draw)


def clock(seconds: float) -> str:
    return time.strftime("%H:%M:%S", time.gmtime(seconds))


def _name_width(names: Sequence[str]) -> int:
    return min(_WIDEST_NAME, max(map(len, names)))
