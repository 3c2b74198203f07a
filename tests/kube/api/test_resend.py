"""Which answer counts when a slow request is sent again."""

import asyncio

import pytest

from kube.api.resend import with_resend
from kube.errors import ApiError

BUSY, BROKEN = ApiError("busy", 429), ApiError("broken")


async def outcome(*tries, patience=None):
    """Each try is its seconds and its answer. Gives the result, its time, and the reconnections."""
    loop, planned, reconnections = asyncio.get_running_loop(), list(tries), []

    async def send():
        seconds, answer = planned.pop(0)
        await asyncio.sleep(seconds)
        if isinstance(answer, Exception):
            raise answer
        return answer

    try:
        async with asyncio.timeout(patience):
            result = await with_resend(send, 10, lambda: reconnections.append(loop.time()))
    except (ApiError, TimeoutError) as error:
        result = error if isinstance(error, ApiError) else "timed out"
    ended = loop.time()
    await asyncio.sleep(11)
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert not asyncio.current_task().cancelling()
    return result, ended, reconnections


@pytest.mark.parametrize(
    ("tries", "expected"),
    [
        pytest.param([(1, "first")], ("first", 1, []), id="a quick answer"),
        pytest.param([(1, BROKEN)], (BROKEN, 1, []), id="a quick failure"),
        pytest.param([(1, TimeoutError())], ("timed out", 1, []), id="the try's own timeout"),
        pytest.param([(12, "first"), (60, "second")], ("first", 12, [10]), id="a slow webhook"),
        pytest.param([(60, "first"), (1, "second")], ("second", 11, [10]), id="a dead link"),
        pytest.param([(60, "first"), (1, BROKEN)], (BROKEN, 11, [10]), id="a dead server"),
        pytest.param([(20, "first"), (1, BUSY)], ("first", 20, [10]), id="the last seat"),
        pytest.param([(12, "same"), (2, "same")], ("same", 12, [10]), id="both at once"),
    ],
)
def test_the_first_real_answer_counts(run, tries, expected):
    assert run(outcome(*tries)) == expected


def test_cancelling_the_caller_ends_both_tries(run):
    assert run(outcome((60, "first"), (60, "second"), patience=15)) == ("timed out", 15, [10])
