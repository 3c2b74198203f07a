"""The Textual application: it keeps the user's place, handles the keys, and draws the screen."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

from textual import events, work
from textual.app import App
from textual.binding import Binding, BindingType

from daemon.cli.ask.fleet_explain import complete_journey
from daemon.cli.ask.session import with_fixes
from daemon.cli.options.ask import ClientFlags
from daemon.cli.top import bars, details, links, lists, services
from daemon.cli.top.cursor import Cursor
from daemon.cli.top.lines import Line, cut, highlighted
from daemon.cli.top.overview import overview_page
from daemon.cli.top.page import ClusterKey, LinkKey, Page, ProblemKey, View, page_of, text_rows
from daemon.cli.top.screen import LinesScreen
from daemon.fleet.follow import Follower
from daemon.fleet.model import Change, Journey, ServiceKey

_TABS: dict[str, Callable[[View, int], Page]] = {
    "Overview": overview_page,
    "Problems": lambda view, _: lists.problems_page(view),
    "Links": lambda view, _: links.links_page(view),
    "Services": lambda view, _: services.services_page(view),
    "Changes": lambda view, _: lists.changes_page(view),
    "Expiries": lambda view, _: lists.expiries_page(view),
}
_SHORTEST_PERIOD, _LONGEST_PERIOD = 0.2, 0.8
_EXPLAIN_PERIOD = 1.0
_FAR = 10**9

# What can be open over a tab. None is the list of keys.
_Detail = ServiceKey | ProblemKey | ClusterKey | LinkKey | None


class Top(App[None], inherit_bindings=False):
    """Shows what the follower finds. Whoever runs this runs the follower too."""

    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "turn(1)"),
        Binding("shift+tab", "turn(-1)"),
        *(Binding(str(index + 1), f"tab({index})") for index in range(len(_TABS))),
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "leaf(-1)"),
        Binding("pagedown,space", "leaf(1)"),
        Binding("home,g", f"move(-{_FAR})"),
        Binding("end,G", f"move({_FAR})"),
        Binding("left,h", "shift(-1)"),
        Binding("right,l", "shift(1)"),
        Binding("enter", "open"),
        Binding("escape,backspace", "close"),
        Binding("slash", "filter"),
        Binding("question_mark", "keys"),
        Binding("ctrl+z", "suspend_process"),
        Binding("q,Q,ctrl+c", "quit"),
    ]

    def __init__(self, follower: Follower, options: ClientFlags) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"  # it sets no colour that we show, so it suits a light terminal too
        self._lines = LinesScreen()
        self._follower, self._options = follower, options
        self._view = View(follower.snapshot(), time.time(), 0)
        self._tab = 0
        self._is_typing = False
        self._cursors = [Cursor() for _ in _TABS]
        self._opened: list[tuple[_Detail, Cursor]] = []
        self._journey: Journey | None = None
        self._above: list[Line] = []
        self._page = page_of([])

    def get_default_screen(self) -> LinesScreen:
        return self._lines

    def on_mount(self) -> None:
        self._keep_current()

    def on_resize(self) -> None:
        self.call_next(self._rebuild)

    @work
    async def _keep_current(self) -> None:
        """Draws each change, and also draws with none, since ages grow and data goes stale."""
        while True:
            self._view = replace(self._view, fleet=self._follower.snapshot())
            self._rebuild()
            await asyncio.sleep(_SHORTEST_PERIOD)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._follower.changed.wait(), _LONGEST_PERIOD)

    @work(group="explain")
    async def _keep_explaining(self, key: ServiceKey) -> None:
        while True:
            self._journey = await self._follower.explain(key)
            complete_journey(self._journey, self._options)
            self._rebuild()
            await asyncio.sleep(_EXPLAIN_PERIOD)

    # Drawing

    @property
    def _cursor(self) -> Cursor:
        return self._opened[-1][1] if self._opened else self._cursors[self._tab]

    @property
    def _height(self) -> int:
        """The number of the page's lines that show."""
        return max(1, self.size.height - len(self._above) - len(self._page.head) - 1)

    def _rebuild(self) -> None:
        view = self._view = replace(self._view, now=time.time(), width=max(1, self.size.width))
        self._above = [*bars.verdict_lines(view), bars.tabs_line(list(_TABS), self._tab)]
        if self._opened:
            self._page = self._detail_page(self._opened[-1][0])
        else:
            height = self.size.height - len(self._above) - 1
            self._page = list(_TABS.values())[self._tab](view, height)
        self._cursor.follow(self._page.subjects, self._height)
        self._paint()

    def _detail_page(self, detail: _Detail) -> Page:
        view = replace(self._view, fleet=with_fixes(self._view.fleet, self._options))
        match detail:
            case ServiceKey():
                lines = details.service_lines(view, detail, self._journey)
            case ProblemKey():
                lines = details.problem_lines(view, detail)
            case ClusterKey():
                lines = details.cluster_lines(view, detail)
            case LinkKey():
                lines = details.link_lines(view, detail)
            case None:
                return bars.keys_page(view)
        return page_of(text_rows(lines))

    def _paint(self) -> None:
        page, cursor, width = self._page, self._cursor, self._view.width
        total = len(page.subjects)
        shown = range(cursor.top, min(cursor.top + self._height, total))
        body = [cut(page.draw(index), width) for index in shown]
        if cursor.index is not None and cursor.index in shown:
            at = cursor.index - cursor.top
            body[at] = highlighted(body[at], width)
        body += [[]] * (self._height - len(body))
        position = f"{shown.start + 1:,}-{shown.stop:,} of {total:,}" if len(shown) < total else ""
        target = self._target()
        enter = f"explain {target}" if target and self._opened else "explain" if target else ""
        keys = bars.keys_line(self._view, enter, position, can_go_back=bool(self._opened))
        if self._is_typing:
            keys = bars.prompt_line(self._view)
        self._lines.show([cut(each, width) for each in (*self._above, *page.head, *body, keys)])

    def _target(self) -> _Detail:
        """What Enter opens."""
        if self._opened:
            detail = self._opened[-1][0]
            problem = isinstance(detail, ProblemKey) and details.find_problem(self._view, detail)
            return problem.service if problem else None
        subject = self._cursor.subject
        if isinstance(subject, Change):
            return subject.service or ClusterKey(subject.cluster)
        if subject is None or isinstance(subject, ServiceKey | ProblemKey | ClusterKey | LinkKey):
            return subject
        return ClusterKey(subject.cluster)

    # Keys

    def action_tab(self, index: int) -> None:
        self._tab = index % len(_TABS)
        self._set_opened([])

    def action_turn(self, step: int) -> None:
        self.action_tab(self._tab + step)

    def action_move(self, lines: int) -> None:
        self._cursor.move(self._page.subjects, lines, self._height)
        self._paint()

    def action_leaf(self, pages: int) -> None:
        self.action_move(pages * self._height)

    def action_shift(self, columns: int) -> None:
        first = min(self._view.first_column + columns, services.hidden_columns(self._view))
        self._view = replace(self._view, first_column=max(0, first))
        self._rebuild()

    def action_open(self) -> None:
        if target := self._target():
            self._cursor.moved = True  # so that it is still there when the user comes back
            self._set_opened([*self._opened, (target, Cursor())])

    def action_keys(self) -> None:
        is_open = bool(self._opened) and self._opened[-1][0] is None
        self._set_opened(self._opened[:-1] if is_open else [*self._opened, (None, Cursor())])

    def action_close(self) -> None:
        if self._opened:
            self._set_opened(self._opened[:-1])
        else:
            self._set_filter("")

    def action_filter(self) -> None:
        self._is_typing = True
        self._set_opened([])

    def on_key(self, event: events.Key) -> None:
        """Edits the filter. An Input widget would miss the keys typed before it has the focus."""
        if not self._is_typing:
            return
        text = self._view.filter
        if event.key in ("enter", "escape"):
            self._is_typing = False
        edits = {"enter": text, "escape": "", "ctrl+u": "", "backspace": text[:-1]}
        if event.key in edits or event.is_printable:
            event.prevent_default()
            self._set_filter(edits.get(event.key, f"{text}{event.character}"))

    def on_paste(self, event: events.Paste) -> None:
        if self._is_typing:
            self._set_filter(self._view.filter + " ".join(event.text.split()))

    def _set_filter(self, text: str) -> None:
        if text != self._view.filter:
            self._view = replace(self._view, filter=text)
            self._cursors = [Cursor() for _ in _TABS]
        self._rebuild()

    def _set_opened(self, opened: list[tuple[_Detail, Cursor]]) -> None:
        self._opened, self._journey = opened, None
        self.workers.cancel_group(self, "explain")
        if opened and isinstance(key := opened[-1][0], ServiceKey):
            self._keep_explaining(key)
        self._rebuild()
