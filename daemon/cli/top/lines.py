"""Builds the lines of the view. Every text passes through `line`, which escapes it.

A line is a list of segments, so nothing is ever read as markup. The styles use only the terminal's
own colours, and only repeat what the words say.
"""

import re
import textwrap
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style

from daemon.cli.fixes import is_command
from daemon.runtime.findings import Severity, safe

Line = list[Segment]
Part = str | tuple[str, Style]

PLAIN, BOLD, DIM, REVERSE = Style(), Style(bold=True), Style(dim=True), Style(reverse=True)
GOOD, NOTABLE = Style(color="green"), Style(color="cyan")
WARNING, BAD = Style(color="yellow", bold=True), Style(color="red", bold=True)

STYLES = {Severity.OK: GOOD, Severity.NOTE: NOTABLE, Severity.WARNING: WARNING, Severity.ERROR: BAD}
_MARKS = {
    Severity.OK: "ok",
    Severity.NOTE: "note",
    Severity.WARNING: "WARN",
    Severity.ERROR: "FAIL",
}
MARK_WIDTH = 5

_NARROWEST = 20
_SHELL_PART = re.compile(r"""'[^']*'|"[^"]*"|\S""")
_SHELL_WORD = re.compile(f"(?:{_SHELL_PART.pattern})+")


def line(*parts: Part) -> Line:
    styled = ((part, PLAIN) if isinstance(part, str) else part for part in parts)
    return [Segment(safe(text), style) for text, style in styled if text]


def mark(level: int) -> Part:
    """The word for a severity, as the other commands print it."""
    severity = Severity(level or Severity.NOTE)
    return _MARKS[severity].ljust(MARK_WIDTH), STYLES[severity]


def column(text: str, width: int) -> str:
    """The text, padded to the width. A long one loses its middle, as names differ at the end."""
    text = safe(text)
    if len(text) > width:
        end = (width - 1) // 2
        return f"{text[: width - 1 - end]}…{text[len(text) - end :]}"
    return text.ljust(width)


def cut(whole: Line, width: int) -> Line:
    """The line, with an ellipsis for what does not fit."""
    if Segment.get_line_length(whole) <= width:
        return whole
    return [*Segment.adjust_line_length(whole, max(0, width - 1)), Segment("…", PLAIN)]


def highlighted(whole: Line, width: int) -> Line:
    """The line under the cursor. Only what is wrong keeps its colour."""
    return [
        Segment(text, REVERSE + style if style in (BAD, WARNING, BOLD) else REVERSE)
        for text, style, _ in Segment.adjust_line_length(whole, width)
    ]


def spread(left: Line, right: Line, width: int) -> Line:
    """A line with `right` at its right edge. That is left out if both do not fit."""
    gap = width - Segment.get_line_length(left) - Segment.get_line_length(right)
    return [*left, *line(" " * gap), *right] if gap > 1 else left


def rule(title: str, remark: str, width: int) -> Line:
    """The heading of a section."""
    start = line((title, BOLD), " ", (remark and f"{remark} ", DIM))
    return start + line(("─" * (width - Segment.get_line_length(start)), DIM))


def wrapped(lead: Line, text: str, width: int, indent: int | None = None) -> list[Line]:
    """`text` after `lead`, wrapped. Further lines are indented, by default past `lead`."""
    used = Segment.get_line_length(lead)
    margin = min(used if indent is None else indent, max(0, width - _NARROWEST))
    text = safe(text)
    if used > max(margin, width - _NARROWEST):
        return [lead, *wrapped(line(" " * margin), text, width)] if text else [lead]
    # textwrap counts characters, so allow for those that take two columns.
    room = max(1, width - margin if cell_len(text) <= len(text) else (width - margin) // 2)
    taken = " " * (used - margin)
    first, *rest = textwrap.wrap(text, room, initial_indent=taken, break_on_hyphens=False) or [""]
    return [lead + line(first.lstrip()), *(line(" " * margin, each) for each in rest)]


def fix_lines(fix: str, width: int) -> Iterator[Line]:
    for number, text in enumerate(fix.split("\n") if fix else ()):
        if is_command(text):
            yield from (line((part, NOTABLE)) for part in continued(safe(text.strip()), width))
        elif text.startswith(" "):  # the text of a file, whose indentation matters
            yield from map(line, chop_cells(safe(text), width))
        else:
            yield from wrapped([] if number else line(("Fix: ", BOLD)), text, width, 0)


def continued(command: str, width: int) -> Iterator[str]:
    """Breaks a shell command into lines that still work when they are copied from the screen.

    Each backslash is in the last column, since a terminal may copy the blanks that follow it.
    """
    room = max(_NARROWEST, width) - 1
    row = " "
    for word in _SHELL_WORD.findall(command):
        if row.strip() and len(f"{row} {word}") > room:
            yield row.ljust(room) + "\\"
            row = "   "
        if len(f"{row} {word}") > room:
            *full, row = _broken(f"{row} ", word, room)
            yield from (f"{each}\\" for each in full)
        else:
            row += f" {word}"
    yield row


def _broken(row: str, word: str, room: int) -> Iterator[str]:
    """Continues `row` with a word that is longer than a line. Each full row fills the room."""
    quote = ""
    for character in "".join(part for part in _SHELL_PART.findall(word) if part != "''"):
        # Within single quotes a backslash continues nothing, so those are closed and reopened.
        ending = "'" if quote == "'" else ""
        # Opening them uses two columns, so two that are left get an empty string.
        if (left := room - len(row + ending)) in (0, 2):
            yield row + ending + '"' * left
            row = ending
        if character in "'\"" and quote in ("", character):
            quote = "" if quote else character
        row += character
    yield row
