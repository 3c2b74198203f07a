"""Stores the committed routing of each steered Service, with the timer for its next change."""

import asyncio
import time
from collections.abc import Callable

from daemon.imports.steering.routing import Routing
from kube.cache.store import Name


class RoutingTracker:
    """The committed routings. `route_again` is called when a delay or grace period ends."""

    def __init__(self, route_again: Callable[[Name], None]) -> None:
        self.routings: dict[Name, Routing] = {}
        self._route_again = route_again
        self._timers: dict[Name, asyncio.TimerHandle] = {}

    def store(self, name: Name, routing: Routing | None) -> None:
        """Replaces the Service's routing and its timer. None means that it is not steered."""
        if timer := self._timers.pop(name, None):
            timer.cancel()
        if routing is None:
            self.routings.pop(name, None)
            return
        self.routings[name] = routing
        if routing.next_change is not None:
            loop, delay = asyncio.get_running_loop(), routing.next_change - time.monotonic()
            self._timers[name] = loop.call_later(delay, self._route_again, name)

    def reset(self) -> None:
        for name in list(self.routings):
            self.store(name, None)
