"""The first screen: the start of every other page. The problems get their room first."""

from collections.abc import Sequence

from daemon.cli.top import links, services
from daemon.cli.top.lines import DIM, line, rule
from daemon.cli.top.lists import (
    changes_page,
    expiries_page,
    matching_problems,
    problem_rows,
    problems_page,
)
from daemon.cli.top.page import Page, Row, View, page_of

# The lines that the other four sections keep, with their headings, however much is wrong.
_KEPT = 10
_MOST_CHANGES = 8


def overview_page(view: View, height: int) -> Page:
    """It fills the height, and exceeds it only on a very small screen."""
    problems = _problems(view, max(2, height - _KEPT - 1))
    table, changes, expiries = services.services_page(view), changes_page(view), expiries_page(view)
    room = height - len(problems) - 5  # the sections' headings
    least = len(table.head) + 3  # a service, a change and an expiry
    reach = links.grid_rows(view)
    if not reach or len(reach) > room - least:
        reach = links.list_page(view).rows(max(1, (room - least) // 2))
    room -= len(reach) + len(table.head)
    counts = _share(room - 1, [len(table.subjects), min(len(changes), _MOST_CHANGES)])
    sections = (
        ("Problems", "", problems),
        ("Links", links.summary(view), reach),
        ("Services", services.summary(view), table.rows(counts[0])),
        ("Changes", "", changes.rows(counts[1])),
        ("Expires next", "", expiries.rows(1)),
    )
    return _join(sections, view.width, spaced=room - sum(counts) >= len(sections))


def printed_page(view: View, most: int) -> Page:
    """The frame of --once. It has no height to keep to, and has seen no change."""
    reach = links.grid_rows(view) or links.list_page(view).rows()
    table = services.services_page(view)
    rest = len(table.subjects) - most
    more = [(None, line((f"and {rest:,} more; `clustermesh-sync services` lists all", DIM)))]
    sections = (
        ("Problems", "", problems_page(view).rows()),
        ("Links", links.summary(view), reach),
        ("Services", services.summary(view), [*table.rows(most), *(more if rest > 0 else ())]),
        ("Expires next", "", expiries_page(view).rows(1)),
    )
    return _join(sections, view.width, spaced=True)


def _problems(view: View, room: int) -> list[Row]:
    """As many problems as fit, and of those as much of the text as fits."""
    problems = matching_problems(view)
    if not problems:
        return problems_page(view).rows()
    if len(problems) > room:
        more = f"and {len(problems) - room + 1} more; press 2 for all"
        first = [problem_rows(each, view.width, 1)[0] for each in problems[: room - 1]]
        return [*first, (None, line((more, DIM)))]
    # Beyond two lines each, they leave a quarter of the room to the other sections.
    room = min(room, max(2 * len(problems), room * 3 // 4))
    counts = _share(room, [len(problem_rows(each, view.width)) for each in problems])
    shown = zip(problems, counts, strict=True)
    return [row for each, count in shown for row in problem_rows(each, view.width, count)]


def _share(room: int, wanted: Sequence[int]) -> list[int]:
    """Deals out lines in turns, until each has what it wants. Each gets at least one."""
    counts = [1] * len(wanted)
    while sum(counts) < min(room, sum(wanted)):
        unmet = (index for index, count in enumerate(counts) if count < wanted[index])
        counts[min(unmet, key=counts.__getitem__)] += 1
    return counts


def _join(sections: Sequence[tuple[str, str, Sequence[Row]]], width: int, *, spaced: bool) -> Page:
    rows: list[Row] = []
    for title, remark, body in sections:
        if rows and spaced:
            rows.append((None, []))
        rows += [(None, rule(title, remark, width)), *body]
    return page_of(rows)
