"""Computations written as generators, so that their caller can pause them."""

from collections.abc import Generator
from typing import TypeVar, cast

T = TypeVar("T")

# A computation that yields wherever it may be interrupted, and returns its result.
Steps = Generator[None, None, T]


def finish(steps: Steps[T]) -> T:
    """Runs a computation without a pause."""
    try:
        while True:
            next(steps)
    except StopIteration as done:
        return cast(T, done.value)
