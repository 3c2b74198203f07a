"""Assertions over time. A probe is a function, or a coroutine function, of no arguments."""

import asyncio
import time

from kube.errors import ApiError
from lab.waiting import ask

_ANY_TRUE_VALUE = object()
# A probe that reads a part of an object before it is written fails with one of the last three.
_NOT_YET = (AssertionError, ApiError, LookupError, TypeError, ValueError)


async def _check(probe, expected):
    __tracebackhide__ = True
    value = await ask(probe)
    if expected is _ANY_TRUE_VALUE:
        assert value, f"the probe gave {value!r}"
    else:
        assert value == expected
    return value


async def eventually(probe, expected=_ANY_TRUE_VALUE, *, timeout=60, period=0.05):
    """Waits until the probe gives `expected`, or else any true value, and returns that.

    An error of `_NOT_YET` makes it ask again; the last one is raised.
    """
    __tracebackhide__ = True
    started = time.monotonic()
    while True:
        try:
            return await _check(probe, expected)
        except _NOT_YET as error:
            if time.monotonic() > started + timeout:
                error.add_note(f"still so after {timeout:g} s")
                raise
        # A long wait asks less often: most probes cost the apiserver a request.
        await asyncio.sleep(max(period, min((time.monotonic() - started) / 8, 0.25)))


async def stays(probe, expected=_ANY_TRUE_VALUE, *, seconds=1, period=0.05):
    """Fails as soon as the probe does not give `expected`, or else a true value."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    await _check(probe, expected)
    while time.monotonic() < deadline:
        await asyncio.sleep(period)
        await _check(probe, expected)
