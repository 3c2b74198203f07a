"""The table of services, those with a problem first, with a column for each cluster."""

from collections import defaultdict

from daemon.cli.top.lines import (
    BAD,
    DIM,
    NOTABLE,
    PLAIN,
    WARNING,
    Line,
    Part,
    column,
    line,
    wrapped,
)
from daemon.cli.top.page import STALE, Page, View
from daemon.debug.v1 import debug_pb2 as pb
from daemon.fleet.causes import listed
from daemon.fleet.model import Cluster, Mark, ServiceRow

_NARROWEST_NAME, _WIDEST_NAME = 22, 48
_NARROWEST_NOTES = 14
_CELL = 4  # three digits and a sign


def services_page(view: View) -> Page:
    names = {each.context: each.name for each in view.fleet.importers}
    rows = view.fleet.services
    if view.words:
        # Reading every cell takes longer than a key may, so only a word of a mark asks for that.
        marks = any(len(word) > 1 and word in mark for word in view.words for mark in Mark)
        rows = [row for row in rows if view.matches(_searched(row, with_marks=marks))]
    if not rows:
        return view.nothing("No service is known." if view.fleet.listed else "Listing…")
    rows = sorted(rows, key=_rank)
    keys = [row.key for row in rows]
    longest = max(len(ns) + len(name) + (10 if kind == "import" else 1) for ns, name, kind in keys)
    name_width, columns, legend = _layout(view, max(len("READY ENDPOINTS IN"), longest))

    def draw(index: int) -> Line:
        row = rows[index]
        cells = (_cell(row, cluster, len(heading), view) for cluster, heading in columns)
        return line(column(str(row.key), name_width), *cells, " ", _notes(row, names))

    headings = "".join(heading for _, heading in columns)
    return Page(
        keys, draw, [*legend, line((column("READY ENDPOINTS IN", name_width) + headings, DIM))]
    )


def summary(view: View) -> str:
    rows = view.fleet.services
    troubled = sum(row.problem is not None for row in rows)
    with_problem = f", {troubled:,} with a problem" if troubled else ""
    return f"{len(rows):,}{'' if view.fleet.listed else ' so far'}{with_problem}"


def hidden_columns(view: View) -> int:
    """How many clusters do not fit, even when they are numbered."""
    fitting = max(1, (view.width - _NARROWEST_NAME - _NARROWEST_NOTES) // _CELL)
    return max(0, len(view.fleet.importers) - fitting)


def _rank(row: ServiceRow) -> int:
    return -row.problem.level if row.problem else 0


def _layout(view: View, longest: int) -> tuple[int, list[tuple[Cluster, str]], list[Line]]:
    """The names' width, the clusters that fit with their padded headings, and any legend.

    Clusters are numbered, as among the links, if their names do not fit.
    """
    clusters = view.fleet.importers
    room = view.width - min(longest, _NARROWEST_NAME) - _NARROWEST_NOTES
    columns = [(each, f" {view.label(each.name):>{_CELL - 1}} ") for each in clusters]
    legend: list[Line] = []
    if sum(len(heading) for _, heading in columns) > room:
        numbers = {each.name: number for number, each in enumerate(view.fleet.clusters, 1)}
        hidden = hidden_columns(view)
        first = min(view.first_column, hidden)
        shown = clusters[first : first + len(clusters) - hidden]
        columns = [(each, f"{numbers[each.name]:>{_CELL - 1}} ") for each in shown]
        text = "  ".join(f"{numbers[each.name]}={view.label(each.name)}" for each in shown)
        if hidden:
            text += f"  (← → for {hidden} more)"
        legend = [
            line(("".join(s.text for s in each), DIM)) for each in wrapped([], text, view.width)
        ]
    left = view.width - sum(len(heading) for _, heading in columns)
    name_width = min(longest, _WIDEST_NAME, max(_NARROWEST_NAME, left // 2))
    return name_width, columns, legend


def _cell(row: ServiceRow, cluster: Cluster, width: int, view: View) -> Part:
    """The count, with `!` for a problem, or `*` if a drain or a limit lowers it."""
    if (cell := row.cells.get(cluster.context)) is None:
        absent = "-" if cluster.answer and cluster.answer.listed else "?"
        return f"{absent} ".rjust(width), DIM
    sign, style = " ", PLAIN
    if cluster.name in view.stale:
        sign, style = STALE, DIM
    elif Mark.NO_ENDPOINT in cell.marks:
        sign, style = "!", BAD
    elif cell.state.problem.reason:
        sign, style = "!", WARNING
    elif cell.marks:
        sign, style = "*", NOTABLE
    count = str(cell.ready) if cell.ready < 1000 else f"{cell.ready // 1000}k"
    return f"{count}{sign}".rjust(width), style


def _notes(row: ServiceRow, names: dict[str, str]) -> Part:
    """The marks in words, the most serious first, and the cause if that is something else."""
    where: defaultdict[Mark, list[str]] = defaultdict(list)
    for context, name in names.items():
        for mark in row.cells[context].marks if context in row.cells else ():
            where[mark].append(name)
    if row.problem and row.problem.reason.endswith("Conflict"):
        where.pop(Mark.CONFLICT, None)  # the reason says which
    notes = [
        str(mark) if len(where[mark]) == len(row.cells) else f"{mark} in {listed(where[mark])}"
        for mark in Mark
        if mark in where
    ]
    if (step := row.problem) is None:
        return "; ".join(notes)
    if not any(step.reason.lower().startswith(mark.replace(" ", "")) for mark in where):
        notes.append(step.reason + (f" ({step.cluster})" if step.cluster else ""))
    return "; ".join(notes), BAD if step.level == pb.LEVEL_ERROR else PLAIN


def _searched(row: ServiceRow, *, with_marks: bool) -> str:
    """What the filter looks in: the name, the kind, the marks and the problem."""
    namespace, name, kind = row.key
    marks = " ".join(m for cell in row.cells.values() for m in cell.marks) if with_marks else ""
    problem = f"{row.problem.reason} {row.problem.cluster}" if row.problem else ""
    return f"{namespace}/{name} {kind} {marks} {problem}"
