"""Who reaches whom: a grid for etcd beside one for the Pods, and a list of the links."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rich.style import Style

from daemon.cli.top.lines import BAD, BOLD, DIM, GOOD, NOTABLE, WARNING, Line, Part, column, line
from daemon.cli.top.page import ClusterKey, LinkKey, Page, Row, View, page_of
from daemon.fleet.model import Cluster, Link, Presence

_WIDEST_NAME = 20
_ETCD, _PODS = "TO THE ETCD OF", "TO THE PODS OF"
_LEGEND = "+ ok  X broken  ? unknown  d drained  b blocked  n no peer"


class State(NamedTuple):
    """One half of a link in words, and as the symbol that stands in where those do not fit."""

    text: str
    symbol: str
    style: Style


_ITSELF, _NO_PEER, _UNKNOWN = State("-", "-", DIM), State("no peer", "n", DIM), State("?", "?", DIM)
_Grid = list[list[State]]
_Cells = list[list[Part]]


class _Form(NamedTuple):
    """One way to draw the grids."""

    labels: Sequence[str]  # of the rows
    headings: Sequence[str]
    gap: int = 1
    in_words: bool = False
    needs_for_labels: int = _WIDEST_NAME  # longer ones may be shortened to this


def etcd_state(link: Link) -> State:
    if link.etcd == "ready":
        return _working(link.etcd_round_trip)
    return State(link.etcd, "X", BAD)


def pods_state(link: Link) -> State:
    if link.pods == "unreachable":
        return State(link.pods, "X", BAD)
    if link.mode:
        return State(link.mode.lower(), link.mode[0].lower(), NOTABLE)
    if link.pods == "reachable":
        return _working(link.pods_round_trip)
    return State(link.pods or "?", "?", WARNING if link.pods == "never answered" else DIM)


def _working(seconds: float | None) -> State:
    if seconds is None:
        return State("ok", "+", GOOD)
    ms = seconds * 1000
    return State(f"{ms:.1f}ms" if ms < 10 else f"{ms:.0f}ms", "+", GOOD)


def links_page(view: View) -> Page:
    grid, links = grid_rows(view), list_page(view)
    return page_of([*grid, (None, []), *links.rows()]) if grid else links


def summary(view: View) -> str:
    links = view.fleet.links.values()
    etcd, pods = sum(e.etcd == "ready" for e in links), sum(e.pods == "reachable" for e in links)
    probed = sum(each.pods not in ("", "not probed") for each in links)
    of_pods = f"Pods reachable on {pods} of {probed}" if probed else "Pods not probed"
    return f"etcd ready on {etcd} of {len(links)}, {of_pods}" if links else ""


def list_page(view: View) -> Page:
    """A line for each link: the broken ones first, and then the slowest."""
    links = [
        each
        for each in view.fleet.links.values()
        if view.matches(each.reader, each.peer, each.etcd, each.pods, each.mode)
    ]
    if not links:
        return view.nothing("No link is known.")
    links.sort(key=_rank)
    width = min(_WIDEST_NAME, max(len("FROM"), *(len(c.name) + 1 for c in view.fleet.clusters)))

    def ends(reader: str, peer: str) -> str:
        return f"{column(reader, width)} {column(peer, width)} "

    def draw(index: int) -> Line:
        link = links[index]
        etcd, pods = (_aged(each(link), link.reader, view) for each in (etcd_state, pods_state))
        return line(
            ends(view.label(link.reader), link.peer),
            (etcd.text.ljust(12), etcd.style),
            (pods.text.ljust(16), pods.style),
            _remark(link),
        )

    head = line((f"{ends('FROM', 'TO')}{'ETCD':<12}PODS", DIM))
    return Page([LinkKey(each.reader, each.peer) for each in links], draw, [head])


def _rank(link: Link) -> tuple[object, ...]:
    broken = (link.etcd != "ready") + (link.pods == "unreachable")
    # Round trips count by their order of magnitude, or the lines would swap places every second.
    slowness = len(str(int((link.pods_round_trip or link.etcd_round_trip or 0) * 1000)))
    return -broken, link.pods != "never answered", not link.mode, -slowness


def _remark(link: Link) -> str:
    if link.reported is None:
        return "from its member record"
    return link.reported.problem.reason


def grid_rows(view: View) -> list[Row]:
    """Both grids, in the fullest form that fits the width. Empty if none does, or with a filter."""
    clusters = view.fleet.clusters
    if view.words or not view.fleet.links:
        return []
    grids = _grid(view, etcd_state), _grid(view, pods_state)
    names = [view.label(each.name) for each in clusters]
    numbers = [str(number) for number in range(1, len(names) + 1)]
    numbered = [f"{n:>{len(numbers[-1])}} {name}" for n, name in zip(numbers, names, strict=True)]
    for form in (
        _Form(names, [each.name for each in clusters], gap=2, in_words=True),
        _Form(numbered, numbers, in_words=True),
        _Form(numbered, [each.ljust(2) for each in numbers]),
        _Form(numbered, [each[-1] for each in numbers], needs_for_labels=10),
    ):
        etcd, pods = (_cells(grid, form) for grid in grids)
        wanted = min(_WIDEST_NAME, max(len("FROM"), *map(len, form.labels)))
        used = max(len(_ETCD), _width_of(etcd[0])) + _width_of(pods[0]) + 4
        if view.width - used >= min(wanted, form.needs_for_labels):
            return list(_drawn(view, form, min(wanted, view.width - used), etcd, pods))
    return []


def _drawn(view: View, form: _Form, label_width: int, etcd: _Cells, pods: _Cells) -> Iterator[Row]:
    margin, etcd_width = " " * (label_width + 2), _width_of(etcd[0])
    between = " " * (len(_ETCD) - etcd_width) + "│ ", DIM
    yield None, line(margin, (f"{_ETCD.ljust(etcd_width)}  {_PODS}", BOLD))
    yield None, line(("FROM".ljust(len(margin)), DIM), *etcd[0], between, *pods[0])
    for row, (cluster, label) in enumerate(zip(view.fleet.clusters, form.labels, strict=True), 1):
        parts = _silence(cluster, view) or [*etcd[row], between, *pods[row]]
        yield ClusterKey(cluster.name), line(column(label, label_width), "  ", *parts)
    if not form.in_words:
        yield None, line((_LEGEND, DIM))


def _grid(view: View, state_of: Callable[[Link], State]) -> _Grid:
    def state(reader: Cluster, peer: Cluster) -> State:
        if link := view.fleet.links.get((reader.name, peer.name)):
            return _aged(state_of(link), reader.name, view)
        return _ITSELF if reader is peer else _NO_PEER if reader.status else _UNKNOWN

    return [[state(reader, peer) for peer in view.fleet.clusters] for reader in view.fleet.clusters]


def _aged(state: State, reader: str, view: View) -> State:
    return state._replace(style=DIM) if reader in view.stale else state


def _cells(grid: _Grid, form: _Form) -> _Cells:
    """The headings, and then each row, with every column padded to its widest cell."""
    table = [
        [(heading, DIM) for heading in form.headings],
        *([(s.text if form.in_words else s.symbol, s.style) for s in row] for row in grid),
    ]
    # Wide enough for most round trips, so that the columns stand still while those change.
    least = len("0.0ms") if form.in_words else 1
    widths = [max(least, *(len(text) for text, _ in cells)) for cells in zip(*table, strict=True)]
    return [
        [
            (text.ljust(width + form.gap), style)
            for (text, style), width in zip(row, widths, strict=True)
        ]
        for row in table
    ]


def _width_of(parts: Sequence[Part]) -> int:
    return sum(segment.cell_length for segment in line(*parts))


def _silence(cluster: Cluster, view: View) -> list[Part]:
    """Why the cluster has no cells, if it has none."""
    links = view.fleet.links
    if cluster.status or any((cluster.name, peer.name) in links for peer in view.fleet.clusters):
        return []
    return [(cluster.presence, BAD if cluster.presence is Presence.NO_ANSWER else DIM)]
