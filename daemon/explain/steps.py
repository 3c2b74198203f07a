"""One finding on the path from a remote cluster to a local slice."""

from collections.abc import Collection, Iterable
from enum import IntEnum
from itertools import islice

import msgspec


class Level(IntEnum):
    OK = 1
    NOTE = 2  # worth knowing, but nothing is wrong
    WARNING = 3  # endpoints may not work as hoped
    ERROR = 4  # endpoints are missing or outdated


class Step(msgspec.Struct, frozen=True):
    """`reason` is a stable CamelCase word. No text holds a time, so equal states compare equal.

    A line of `fix` that starts with two spaces is a command to run.
    """

    topic: str
    level: Level
    reason: str
    detail: str
    fix: str = ""
    cluster: str = ""


def passed(topic: str, detail: str) -> Step:
    return Step(topic, Level.OK, "", detail)


def first_wrong(steps: Iterable[Step]) -> Step | None:
    """The first error, or else the first warning."""
    wrong = (step for step in steps if step.level >= Level.WARNING)
    return max(wrong, key=lambda step: step.level, default=None)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def some(items: Collection[str], limit: int = 3) -> str:
    rest = len(items) - limit
    return ", ".join(islice(items, limit)) + (f" and {rest} more" if rest > 0 else "")
