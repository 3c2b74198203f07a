"""Runs the process's tasks, and restarts any that fail."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any

import structlog

from daemon.runtime import metrics
from kube.lease import Elector
from kube.listeners import Listeners

Task = Callable[[], Coroutine[Any, Any, None]]

_RESTART_DELAY = 1.0

log = structlog.get_logger()


class Supervisor:
    """Runs named tasks, some of them only while this replica is the leader.

    Without an elector it is always the leader. `term_listeners` are called with True before the
    leader's tasks start, and with False after they have ended.
    """

    def __init__(self) -> None:
        self.elector: Elector | None = None
        self.servers: dict[str, Task] = {}  # the first to start and the last to stop
        self.tasks: dict[str, Task] = {}
        self.leader_tasks: dict[str, Task] = {}
        self.term_listeners: Listeners[bool] = Listeners()
        # We stand for election only once these are set, and are ready from then on.
        self.prerequisites: list[asyncio.Event] = []
        self.restarts = metrics.counter(
            "part_restarts", "Times that a task failed and was started again.", "part"
        )

    @property
    def ready(self) -> bool:
        return all(event.is_set() for event in self.prerequisites)

    def leading(self) -> bool:
        return self.elector is None or self.elector.leading()

    async def run(self) -> None:
        # A series that first appears at 1 shows no increase, so each starts at 0.
        for name in self.leader_tasks:
            self.restarts.labels(name)
        async with asyncio.TaskGroup() as group:
            for name, server in self.servers.items():
                group.create_task(self.supervise(name, server))
            await self._run_all(self.tasks | {"election": self._stand_for_election})

    async def supervise(self, name: str, task: Callable[[], Awaitable[None]]) -> None:
        """Runs the task until it returns, and restarts it each time that it raises."""
        restarts = self.restarts.labels(name)
        while True:
            # `gather` runs it as a separate task, and still raises if we are cancelled. So an error
            # during the task's clean-up cannot turn a shutdown into a restart.
            failure = (await asyncio.gather(task(), return_exceptions=True))[0]
            if failure is None:
                return
            log.error("a part failed; restarting it", part=name, exc_info=failure)
            restarts.inc()
            await asyncio.sleep(_RESTART_DELAY)

    async def _stand_for_election(self) -> None:
        for event in self.prerequisites:
            await event.wait()
        await (self.elector.run(self._lead) if self.elector else self._lead())

    async def _lead(self) -> None:
        self.term_listeners.notify(True)
        try:
            await self._run_all(self.leader_tasks)
        finally:
            self.term_listeners.notify(False)

    async def _run_all(self, tasks: Mapping[str, Task]) -> None:
        async with asyncio.TaskGroup() as group:
            for name, task in tasks.items():
                group.create_task(self.supervise(name, task))
