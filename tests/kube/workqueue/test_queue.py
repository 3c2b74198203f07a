"""The work queue and the throttle, on a loop whose clock jumps to the next timer."""

import asyncio
import weakref
from collections import Counter
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
from structlog.testing import capture_logs

from kube.api.throttle import Throttle
from kube.workqueue.queue import WorkQueue, between_writes
from kube.workqueue.urgency import Urgency
from lab.waiting import background


class Handler:
    """Takes `seconds` over each key, and raises what `failing` has for it."""

    def __init__(self, seconds=0.0, failing=None):
        self.seconds = seconds
        self.failing = failing or {}
        self.calls = []

    async def __call__(self, key):
        self.calls.append((key, round(asyncio.get_running_loop().time(), 6)))
        await asyncio.sleep(self.seconds)
        if key in self.failing:
            raise self.failing[key]

    def keys(self):
        return [key for key, _ in self.calls]

    def times(self, key):
        return [at for each, at in self.calls if each == key]


@asynccontextmanager
async def running(handler, workers=1, batch_period=0):
    queue = WorkQueue(
        "job", handler, expected=(OSError,), workers=workers, batch_period=batch_period
    )
    async with asyncio.TaskGroup() as group:
        task = group.create_task(queue.run())
        yield queue
        task.cancel()


def play(run, handler, script, seconds=100, **options):
    """Calls each `(time, method, *arguments)` on a running queue, and returns the queue."""

    async def main():
        async with running(handler, **options) as queue:
            for at, method, *arguments in script:
                if (delay := at - asyncio.get_running_loop().time()) > 0:
                    await asyncio.sleep(delay)
                getattr(queue, method)(*arguments)
            await asyncio.sleep(seconds)
        return queue

    return run(main())


def test_a_key_waits_once_in_its_most_urgent_lane(run):
    handler = Handler()
    adds = [
        ("r", Urgency.RETRY),
        ("b", Urgency.BACKGROUND),
        ("up", Urgency.BACKGROUND),
        ("l", Urgency.LIVE),
    ]
    adds += [("up", Urgency.LIVE), ("l", Urgency.BACKGROUND), ("l", Urgency.LIVE)]
    queue = play(run, handler, [(0, "add", *each) for each in adds])
    assert handler.keys() == ["l", "up", "b", "r"]
    assert (len(queue), queue.backlog, "l" in queue) == (0, 0, False)


def test_a_key_added_while_it_is_handled_runs_once_more_and_never_in_parallel(run):
    handler = Handler(seconds=1)
    play(run, handler, [(at, "add", "a") for at in (0, 0.2, 0.4)], workers=4)
    assert handler.times("a") == [0, 1]


def test_as_many_keys_run_at_once_as_there_are_workers(run):
    handler = Handler(seconds=1)
    play(run, handler, [(5, "add", key) for key in "abcde"], workers=3)
    assert [at for _, at in handler.calls] == [5, 5, 5, 6, 6]


def test_the_first_change_goes_at_once_and_a_stream_once_a_period(run):
    handler = Handler()
    script = [(at, "add", "a", Urgency.BATCHED) for at in (0, 0.1, 0.2, 0.6, 0.7, 1.1, 5)]
    script.insert(3, (0.3, "add", "b", Urgency.BATCHED))
    play(run, handler, script, batch_period=0.5)
    assert (handler.times("a"), handler.times("b")) == ([0, 0.5, 1, 1.5, 5], [0.3])


def test_without_a_batch_period_every_change_goes_at_once(run):
    handler = Handler()
    play(run, handler, [(at, "add", "a", Urgency.BATCHED) for at in (0, 0.001, 0.002)])
    assert handler.times("a") == [0, 0.001, 0.002]


def test_handling_a_key_cancels_its_appointment(run):
    handler = Handler()
    play(run, handler, [(0, "add_after", "a", 10), (1, "add", "a")])
    assert handler.times("a") == [1]


@pytest.mark.parametrize("order", [1, -1])
def test_a_long_delay_does_not_put_off_a_retry(run, order):
    handler = Handler()
    script = [
        (0, "add_after", "a", 1, Urgency.RETRY),
        (0, "add_after", "a", 60, Urgency.BACKGROUND),
    ]
    play(run, handler, script[::order])
    assert handler.times("a") == [1]


def test_a_failing_key_is_retried_for_ever_with_a_capped_backoff(run):
    handler = Handler(failing={"a": OSError()})
    with capture_logs():
        play(run, handler, [(0, "add", "a")], seconds=6000, workers=2)
    gaps = [later - earlier for earlier, later in pairwise(handler.times("a"))]
    assert len(gaps) > 1100
    assert gaps[0] < 0.11 < 1 < gaps[5]
    assert 3.9 < min(gaps[8:]) < max(gaps) < 5.01


def test_success_resets_the_backoff(run):
    handler = Handler(failing={"a": OSError()})

    async def main():
        async with running(handler) as queue:
            queue.add("a")
            await asyncio.sleep(60)
            handler.failing.clear()
            await asyncio.sleep(5.1)
            assert "a" not in queue
            handler.calls.clear()
            handler.failing["a"] = OSError()
            queue.add("a")
            await asyncio.sleep(0.11)

    run(main())
    assert handler.keys() == ["a", "a"]


def test_an_expected_error_is_a_warning_and_a_bug_is_logged_with_its_traceback(run):
    handler = Handler(failing={"a": OSError("refused"), "b": KeyError()})
    with capture_logs() as logs:
        play(run, handler, [(0, "add", key) for key in "abc"], seconds=0.01)
    lines = [(line["key"], line.get("error"), line.get("exc_info")) for line in logs]
    assert lines == [("a", "refused", None), ("b", None, True)]
    assert handler.keys() == ["a", "b", "c"]


def test_keys_that_fail_slowly_leave_workers_for_the_rest(run):
    handler = Handler(seconds=10, failing=dict.fromkeys(range(20), OSError()))
    script = [(0, "add", key) for key in range(20)] + [(203, "add", "good")]
    play(run, handler, script, seconds=1, workers=4)
    assert handler.times("good") == [203]


def test_live_changes_go_ahead_of_a_long_resync(run):
    handler = Handler(seconds=1)
    script = [(0, "add", key, Urgency.BACKGROUND) for key in range(90)] + [(2.5, "add", "live")]
    play(run, handler, script)
    assert handler.times("live") == [3]


def test_a_busy_live_lane_starves_neither_resyncs_nor_retries(run):
    handler = Handler(seconds=1)
    script = [(0, "add", "retry", Urgency.RETRY)]
    script += [(0, "add", -key, Urgency.BACKGROUND) for key in range(1, 500)]
    script += [(0, "add", key) for key in range(500)]
    play(run, handler, script, seconds=20)
    assert {-1, "retry"} <= set(handler.keys())


def test_cancelling_ends_the_handlers_and_the_timers(run):
    handler = Handler(seconds=50)
    queue = play(run, handler, [(0, "add", "a"), (0, "add_after", "b", 5)], seconds=1, workers=2)
    run(asyncio.sleep(100))
    assert (handler.keys(), len(queue)) == (["a"], 0)


def test_handlers_that_never_wait_do_not_block_the_loop(run):
    done = []

    async def handle(key):
        done.append(key)

    async def main():
        async with running(handle) as queue:
            for key in range(1000):
                queue.add(key)
            while not done:
                await asyncio.sleep(0)
            return len(done)

    assert run(main()) < 10


class Writer(Handler):
    """Makes ten writes of a second each for the keys that start with `big`, and one for others."""

    async def __call__(self, key):
        for number in range(10 if key.startswith("big") else 1):
            if number and not await between_writes():
                return
            await super().__call__(key)


@pytest.mark.parametrize("urgency", [Urgency.LIVE, Urgency.BACKGROUND])
def test_a_live_key_goes_between_two_writes_of_a_long_plan(run, urgency):
    handler = Writer(seconds=1)
    script = [(0, "add", "big-1", urgency), (0, "add", "big-2", urgency), (2.5, "add", "live")]
    play(run, handler, script, workers=2)
    assert handler.times("live") == [3]
    assert [handler.keys().count(key) for key in ("big-1", "big-2")] == [10, 10]
    assert max(Counter(at for _, at in handler.calls).values()) == 2


def test_a_long_plan_starts_over_for_a_change_of_its_own_key_but_only_once(run):
    handler = Writer(seconds=1)
    play(run, handler, [(at, "add", "big") for at in (0, 2.5, 4.5)])
    assert len(handler.calls) == 3 + 10 + 10


def test_peers_take_turns_however_their_keys_are_added(run):
    handler = Handler(seconds=1)
    script = [(0, "add", key, Urgency.LIVE, "busy") for key in range(50)]
    script += [(0.1, "add", "a", Urgency.LIVE, "east"), (0.2, "add", "b", Urgency.BATCHED, "west")]
    script += [(0.3, "add_after", "c", 0.1, Urgency.LIVE, "north"), (0.5, "add", "own")]
    play(run, handler, script)
    assert handler.keys()[:7] == [0, 1, "a", "b", "c", "own", 2]


def test_a_key_that_two_peers_ask_for_runs_once_at_the_earlier_turn(run):
    handler = Handler(seconds=1)
    script = [(0, "add", key, Urgency.LIVE, "busy") for key in range(50)]
    play(run, handler, [*script, (0.5, "add", 49, Urgency.BACKGROUND, "east")])
    assert handler.keys() == [0, 1, 49, *range(2, 49)]


def test_a_peer_whose_keys_all_fail_does_not_delay_the_retry_of_another(run):
    handler = Handler(failing=dict.fromkeys([*range(200), "east's"], OSError()))
    script = [(0, "add", key, Urgency.LIVE, "busy") for key in range(200)]
    with capture_logs():
        play(run, handler, [*script, (1, "add", "east's", Urgency.LIVE, "east")], seconds=1)
    assert len(handler.times("east's")) > 1


def test_a_long_plan_takes_turns_with_the_backlog_of_another_peer(run):
    handler = Writer(seconds=1)
    script = [(0, "add", str(key), Urgency.LIVE, "busy") for key in range(50)]
    play(run, handler, [(0, "add", "big", Urgency.LIVE, "east"), *script])
    assert handler.times("big") == list(range(0, 20, 2))


def test_a_retry_waits_as_long_as_its_error_asks(run):
    error = OSError()
    error.retry_after = 8
    handler = Handler(failing={"a": error})
    with capture_logs():
        play(run, handler, [(0, "add", "a")], seconds=20)
    assert handler.times("a") == [0, 8, 16]


def test_no_key_is_held_past_its_batch_period(run):
    class Key:
        pass

    async def main():
        async with running(lambda _: asyncio.sleep(0), batch_period=1) as queue:
            keys = [Key(), Key()]
            queue.add_after(keys[0], 0.1)
            for _ in range(2):
                queue.add(keys[1], Urgency.BATCHED)
                await asyncio.sleep(0.2)
            held = weakref.WeakSet(keys)
            keys.clear()
            queue.add_after("another", 2.1)
            await asyncio.sleep(2.2)
            return len(held)

    assert run(main()) == 0


def test_a_resync_visits_each_key_once_a_period_after_all_other_work(run):
    handler = Handler(seconds=1)

    async def main():
        async with running(handler) as queue, background(queue.resync(lambda: "ab", 100)):
            await asyncio.sleep(49.5)
            for key in range(5):
                queue.add(key, Urgency.BACKGROUND)
            await asyncio.sleep(140)

    run(main())
    assert (handler.times("a"), handler.times("b")) == ([54.5, 150], [75, 175])


async def requests(throttle, count, seconds, urgency=Urgency.BACKGROUND):
    """When each was let through."""

    async def request():
        sent_at = round(asyncio.get_running_loop().time(), 6)
        await asyncio.sleep(seconds)
        return sent_at

    return await asyncio.gather(*(throttle.run(urgency, request) for _ in range(count)))


def test_after_a_429_concurrency_leaves_one_seat_free_and_then_rises(run):
    throttle = Throttle()

    async def main():
        served = asyncio.create_task(requests(throttle, 3, 0.5))
        await asyncio.sleep(0.1)
        throttle.overloaded(retry_after=1)
        await served
        return Counter(await requests(throttle, 100, 0.5))

    sent = run(main())
    assert [sent[at] for at in (0.5, 1, 3, 3.5)] == [2, 2, 2, 2]
    assert sent[8.5] == 7


def test_when_nothing_is_served_all_requests_wait_out_retry_after(run):
    throttle = Throttle()
    for _ in range(2):
        throttle.overloaded(retry_after=2)
    assert run(requests(throttle, 1, 0)) == [2]


def test_the_rate_limit_lets_a_live_request_go_first(run):
    throttle = Throttle(qps=1)

    async def main():
        others = asyncio.create_task(requests(throttle, 3, 0))
        await asyncio.sleep(0.5)
        return await requests(throttle, 1, 0, Urgency.LIVE), await others

    assert run(main()) == ([1], [0, 2, 3])
