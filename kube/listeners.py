"""A list of callbacks for one kind of event."""

from collections.abc import Callable
from typing import ParamSpec

import structlog

from kube.workqueue.urgency import Urgency

P = ParamSpec("P")

log = structlog.get_logger()


class Listeners(list[Callable[P, None]]):
    """The callbacks for one kind of event. One that raises is logged, and the others still run.

    `urgency_of` and `peer_of` take an event's arguments. They tell a controller that watches these
    events how urgent the event is, and which peer caused it. By default an event is background
    work and names no peer.
    """

    def __init__(
        self,
        *,
        urgency_of: Callable[P, Urgency] | None = None,
        peer_of: Callable[P, str] | None = None,
    ) -> None:
        super().__init__()
        self.urgency_of: Callable[..., Urgency] = urgency_of or (lambda *_: Urgency.BACKGROUND)
        self.peer_of: Callable[..., str] = peer_of or (lambda *_: "")

    def notify(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for listener in self:
            try:
                listener(*args, **kwargs)
            except Exception:
                log.exception("a listener hit a bug; the next resync repairs what it missed")
