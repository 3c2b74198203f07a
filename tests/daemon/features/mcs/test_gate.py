"""Whether we may write imports."""

import asyncio
from types import SimpleNamespace

import pytest

from daemon.features.mcs.gate import Gate
from kube.errors import ApiError
from kube.listeners import Listeners
from tests.support.waits import eventually

DENIED = ApiError("forbidden", 403)


@pytest.mark.parametrize(("later", "is_open"), [(True, False), (False, True), (DENIED, True)])
async def test_a_denial_counts_only_once_the_apiserver_has_let_us_list(later, is_open):
    answers, cache = [DENIED, later], SimpleNamespace(state_listeners=Listeners())
    sources = SimpleNamespace(exports=cache, imported=cache, served=False)

    async def cilium_runs_mcs():
        if (answer := answers.pop(0)) is DENIED:
            raise answer
        return answer

    async def unasked():
        return len(answers)

    gate = Gate(sources, cilium_runs_mcs)
    async with asyncio.TaskGroup() as group:
        task = group.create_task(gate.run())
        await eventually(unasked, 1)
        sources.served = True
        cache.state_listeners.notify()
        assert not gate.is_open
        await eventually(unasked, 0)
        assert gate.is_open is is_open
        task.cancel()
