"""These tests mostly wait for timers, so all of a module's scenarios run at the same time.

A scenario takes `stage`, on which it starts its own daemons, or `shared`, whose daemon it shares
with the module's others. Each is still a test that is selected, and passes or fails, on its own.
"""

import inspect


def scenario(play):
    async def test(request, performances, **_):
        __tracebackhide__ = True
        await performances[request.node]

    stage, *parameters = inspect.signature(play).parameters
    names = ("request", "performances", *parameters)
    test.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    )
    test.play, test.shares = play, stage == "shared"
    return test
