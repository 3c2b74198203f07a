"""Prints tables, JSON and YAML. Control characters are escaped, since text may come from peers."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

import typer

from daemon.runtime.findings import safe

# Exit statuses
WRONG = 1
NO_ANSWER = 2  # or a bad command line
CANNOT_TELL = 3

_WIDEST = 100


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


@dataclass(frozen=True, kw_only=True)
class OutputFlag:
    output: Annotated[Format, typer.Option("--output", "-o", help="The output format.")] = (
        Format.TABLE
    )


class Painted(str):
    """Text that is coloured on a terminal."""

    colour: str

    def __new__(cls, text: str, colour: str) -> "Painted":
        self = super().__new__(cls, text)
        self.colour = colour
        return self


def print_line(*parts: str) -> None:
    typer.echo("".join(map(_render, parts)).rstrip())


def print_wrapped(lead: Sequence[str], text: str) -> None:
    """Prints `text` after `lead`. It wraps only on a terminal, so that grep sees whole lines."""
    indent = sum(map(len, lead))
    lines = [safe(text)]
    if sys.stdout.isatty():
        width = max(40, min(shutil.get_terminal_size().columns, _WIDEST) - indent)
        lines = textwrap.wrap(lines[0], width, break_long_words=False, break_on_hyphens=False)
    for number, line in enumerate(lines or [""]):
        print_line(*([" " * indent] if number else lead), line)


def print_fix(fix: str, indent: int = 0) -> None:
    """Prints a fix. A line that starts with two spaces is a command, and is never wrapped."""
    for number, line in enumerate(fix.splitlines()):
        lead = " " * indent + ("     " if number else "Fix: ")
        if line.startswith("  "):
            print_line(lead, Painted(line, "cyan"))
        else:
            print_wrapped([lead], line)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = [headers, *([c if isinstance(c, str) else str(c) for c in row] for row in rows)]
    widths = [max(len(safe(cell)) for cell in column) for column in zip(*table, strict=True)]
    lines = (
        "".join(
            _render(cell) + " " * (width + 3 - len(safe(cell)))
            for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in table
    )
    typer.echo("\n".join(lines))


def print_names(names: Sequence[str], count: int) -> None:
    """Prints the first `names` of `count`, each on an indented line."""
    for name in [*names, *[f"and {count - len(names)} more"] * (count > len(names))]:
        print_line("  ", name)


def print_data(data: object, form: Format, *, streaming: bool = False) -> None:
    """Prints JSON or YAML. With `streaming`, as one line of JSON or a new YAML document."""
    if form is Format.JSON:
        typer.echo(json.dumps(data, indent=None if streaming else 2))
    else:
        import yaml

        typer.echo(yaml.safe_dump(data, sort_keys=False, explicit_start=streaming), nl=False)


def print_aside(text: str) -> None:
    """Prints to stderr, so that it stays out of piped output."""
    typer.echo(safe(text), err=True)


def age(seconds: float) -> str:
    """A duration as kubectl writes it: 45s, 3m20s, 25m, 2h5m, 3d."""
    whole = max(0, int(seconds))
    for size, unit, small_size, small_unit in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        count, rest = divmod(whole, size)
        if count >= 2:
            small = rest // small_size
            return f"{count}{unit}" + (f"{small}{small_unit}" if small and count < 10 else "")
    return f"{whole}s"


def _render(text: str) -> str:
    return typer.style(safe(text), fg=text.colour) if isinstance(text, Painted) else safe(text)
