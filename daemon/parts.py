"""Runs the daemon's parts, each restarted if it fails, and some only while we lead."""

import asyncio
import os
import socket
from collections import Counter
from collections.abc import Awaitable, Callable

import structlog

from kube.lease import Elector

Part = Callable[[], Awaitable[None]]

_RESTART_DELAY = 1.0

log = structlog.get_logger()


def new_identity() -> str:
    """Unique to this process, so that a restarted pod does not resume its predecessor's term."""
    return f"{socket.gethostname()}_{os.urandom(4).hex()}"


class Parts:
    """Without an elector, this process always leads."""

    def __init__(self, elector: Elector | None) -> None:
        self.elector = elector
        self.outermost: dict[str, Part] = {}  # first to start and last to stop
        self.always: dict[str, Part] = {}
        self.while_leading: dict[str, Part] = {}
        # We stand for election only once these are set, and are ready from then on.
        self.prerequisites: list[asyncio.Event] = []
        self.restarts: Counter[str] = Counter()

    @property
    def ready(self) -> bool:
        return all(event.is_set() for event in self.prerequisites)

    def leading(self) -> bool:
        return self.elector is None or self.elector.leading()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for name, part in self.outermost.items():
                group.create_task(self.supervise(name, part))
            await self._run_all(self.always | {"election": self._stand_for_election})

    async def supervise(self, name: str, part: Part) -> None:
        while True:
            # A task of its own tells our cancellation from any inside the part, so a failure
            # during clean-up cannot turn a shutdown into a restart.
            failure = (await asyncio.gather(part(), return_exceptions=True))[0]
            if failure is None:
                return
            log.error("a part failed; restarting it", part=name, exc_info=failure)
            self.restarts[name] += 1
            await asyncio.sleep(_RESTART_DELAY)

    async def _stand_for_election(self) -> None:
        for event in self.prerequisites:
            await event.wait()
        if self.elector is None:
            await self._run_all(self.while_leading)
        else:
            await self.elector.run(lambda: self._run_all(self.while_leading))

    async def _run_all(self, parts: dict[str, Part]) -> None:
        async with asyncio.TaskGroup() as group:
            for name, part in parts.items():
                group.create_task(self.supervise(name, part))
