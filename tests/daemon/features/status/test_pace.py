import asyncio

import pytest

from daemon.features.status import pace
from kube.workqueue.queue import WorkQueue
from lab.waiting import background
from tests.support.waits import stays


async def nothing(_):
    pass


@pytest.fixture
def backlog():
    queue = WorkQueue("sync", nothing, expected=(), workers=1)
    queue.add("a pair")
    return queue


async def test_a_turn_waits_until_the_backlog_is_gone(backlog, monkeypatch):
    monkeypatch.setattr(pace, "_LONGEST_HOLD", 3600)
    turn = asyncio.ensure_future(pace.Pace(lambda: backlog.backlog).wait_for_turn())
    await stays(turn.done, False, seconds=0.3)
    async with background(backlog.run()):
        await asyncio.wait_for(turn, 30)


async def test_an_endless_backlog_lets_one_write_through_at_a_time(backlog, monkeypatch):
    monkeypatch.setattr(pace, "_LONGEST_HOLD", 0.3)
    pacer = pace.Pace(lambda: backlog.backlog)
    clock = asyncio.get_running_loop().time
    for _ in range(2):
        started = clock()
        await asyncio.wait_for(pacer.wait_for_turn(), 30)
        assert clock() - started >= 0.3
        await pacer.rest(wrote=True)
