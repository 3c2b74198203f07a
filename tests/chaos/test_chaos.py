"""A short chaos run, and proof that it can fail. `make chaos` is the long one."""

import pytest

from tests.chaos.plan import KINDS
from tests.chaos.run import ViolationError, run

pytestmark = pytest.mark.servers


async def test_no_live_backend_is_lost_under_every_kind_of_fault(tmp_path):
    # With this seed the long faults overlap, which keeps the run short.
    figures = await run(tmp_path, seed=14, faults=len(KINDS), mean_gap=0.75)
    assert set(figures["faults"]) == set(KINDS)
    assert figures["slice writes seen"] > 200
    assert set(figures["requests refused"]) == {"webhook", "priority level"}


async def test_a_daemon_that_skips_the_sync_marker_is_caught(tmp_path):
    with pytest.raises(ViolationError, match="lost live backends"):
        await run(tmp_path, seed=1, faults=10, kinds=["replace-etcd"], planted_bug=True)
