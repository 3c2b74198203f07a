"""The priority of a piece of work, and its peer. A work queue sets both for all that it causes."""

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
    """One run of a queue's handler: its priority, its peer, and how it yields its worker."""

    lane: Lane
    peer: str
    yield_worker: Callable[[], Awaitable[bool]]


current_turn: ContextVar[Turn | None] = ContextVar("turn", default=None)


def current_lane() -> Lane:
    turn = current_turn.get()
    return turn.lane if turn else Lane.LIVE


def current_peer() -> str:
    """The peer whose work is being done; empty for this cluster's own."""
    turn = current_turn.get()
    return turn.peer if turn else ""


async def between_writes() -> bool:
    """Lets live work go first. False means stop: the key has changed, and is queued again."""
    turn = current_turn.get()
    if turn is None:
        return True
    turn.lane = max(turn.lane, Lane.RESUMED)
    return await turn.yield_worker()
