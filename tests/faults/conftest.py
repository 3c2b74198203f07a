import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.faults.harness.stage import Stage


@pytest.fixture(scope="module")
async def performances(request, control_plane, tmp_path_factory):
    """Starts each of the module's selected scenarios (scenario.py) as a task."""
    items = [
        item
        for item in request.session.items
        if item.path == request.path and hasattr(item.function, "play")
    ]

    def new_stage(host=None):
        return Stage(tmp_path_factory.mktemp("stage"), control_plane, host)

    async def perform(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        async with new_stage(host if item.function.shares else None) as stage:
            try:
                await item.function.play(await stage.open(), **parameters)
            except AssertionError as error:
                for daemon in stage.daemons:
                    error.add_note(f"{daemon.log}:\n{daemon.output()[-3000:]}")
                raise
            for daemon in stage.daemons:
                assert not daemon.logs(level="error")

    async with AsyncExitStack() as stack:
        host = await stack.enter_async_context(new_stage())
        if any(item.function.shares for item in items):
            await host.open()
            await host.start(*getattr(request.module, "SHARED_FLAGS", ()), elect=True)
        tasks = {item: asyncio.create_task(perform(item)) for item in items}
        yield tasks
        for task in tasks.values():
            task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
