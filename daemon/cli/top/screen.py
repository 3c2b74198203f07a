"""The one screen of the view, which shows the lines that it is given."""

from collections.abc import Sequence
from itertools import zip_longest

from textual.app import ComposeResult
from textual.geometry import Region
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget

from daemon.cli.top.lines import PLAIN, Line


class LinesScreen(Screen[None], inherit_bindings=False):
    DEFAULT_CSS = "LinesScreen { overflow: hidden; & > Widget { height: 100%; } }"

    def __init__(self) -> None:
        super().__init__()
        self._body = _Lines()

    def compose(self) -> ComposeResult:
        yield self._body

    def show(self, lines: Sequence[Line]) -> None:
        """Repaints only the lines that have changed, which keeps a slow connection usable."""
        before, self._body.lines = self._body.lines, lines
        for y, (old, new) in enumerate(zip_longest(before, lines)):
            if old != new:
                self._body.refresh(Region(0, y, self.size.width, 1))


class _Lines(Widget):
    lines: Sequence[Line] = ()

    def render_line(self, y: int) -> Strip:
        segments = self.lines[y] if y < len(self.lines) else ()
        return Strip(segments).adjust_cell_length(self.size.width, PLAIN)
