"""Callbacks that are told of a change."""

from collections.abc import Callable
from typing import ParamSpec

import structlog

P = ParamSpec("P")

log = structlog.get_logger()


class Listeners(list[Callable[P, None]]):
    """A list of callbacks. One that raises is logged, and the others still run."""

    def notify(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for listener in self:
            try:
                listener(*args, **kwargs)
            except Exception:
                log.exception("a listener hit a bug; the next resync repairs what it missed")
