"""When a cached cluster whose node records have gone counts as having a live writer."""

import pytest

from clustermesh.read.cache.node_loss import NodeLoss

LOST_AT = 10
# For each poll, the revision of the cache's newest record.
DEAD = {
    "no put": [9, 9, 9, 9],
    "one put": [9, 11, 11, 11, 11],
    "one burst of puts": [11, 15, 15, 15],
    "one put that expires, then another": [11, 11, 0, 13, 13, 13],
}


@pytest.mark.parametrize("writes", DEAD)
def test_a_writer_that_stops_again_is_not_alive(writes):
    loss = NodeLoss(1, LOST_AT, heartbeat_timeout=0)
    assert not any(map(loss.writer_is_alive, DEAD[writes]))


@pytest.mark.parametrize(("timeout", "alive"), [(0, True), (3600, False)])
def test_a_further_put_counts_only_after_the_heartbeat_timeout(timeout, alive):
    loss = NodeLoss(1, LOST_AT, timeout)
    assert list(map(loss.writer_is_alive, [11, 11, 12])) == [False, False, alive]
