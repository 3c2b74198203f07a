"""The priority of a piece of work. A work queue sets it, and that work's requests inherit it."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum


class Lane(IntEnum):
    """A priority, the most urgent first."""

    LIVE = 0
    RESUMED = 1  # any write but the first of one key's work
    BACKGROUND = 2
    RETRY = 3
    RESYNC = 4


@dataclass(slots=True)
class Turn:
    """One run of a queue's handler: its priority, and how it yields its worker."""

    lane: Lane
    yield_worker: Callable[[], Awaitable[bool]]


current_turn: ContextVar[Turn | None] = ContextVar("turn", default=None)


def current_lane() -> Lane:
    turn = current_turn.get()
    return turn.lane if turn else Lane.LIVE


async def between_writes() -> bool:
    """Lets live work go first. False means stop: the key has changed, and is queued again."""
    turn = current_turn.get()
    if turn is None:
        return True
    turn.lane = max(turn.lane, Lane.RESUMED)
    return await turn.yield_worker()
