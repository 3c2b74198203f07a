"""Tells a writer that no longer publishes nodes from a dead one, behind KVStoreMesh."""

import time


class NodeLoss:
    """One period in which a cache has none of the node records that it once had.

    Usually the source's writer has died. But Cilium may also have been replaced by a writer that
    publishes no nodes, such as our exporter. The cache does not copy the source's heartbeat, so
    only records show that such a writer is alive:

    1. Wait for a record to be put after the nodes were lost.
    2. Wait for the heartbeat timeout, in which the writer can publish all its records.
    3. Wait for one more put. Without it, the writer may have died again after its first.

    If every record that was put since the loss expires, this starts over.
    """

    def __init__(self, etcd_id: int, revision: int, heartbeat_timeout: float) -> None:
        self.etcd_id = etcd_id  # of the cache, since revisions of another etcd do not compare
        self._lost_at_revision = revision
        self._heartbeat_timeout = heartbeat_timeout
        self._timeout_ends_at: float | None = None
        self._revision_after_timeout: int | None = None

    def writer_is_alive(self, last_put: int) -> bool:
        """Whether new records prove the source's writer alive. A call may advance the steps.

        `last_put` is the revision of the cache's newest record.
        """
        now = time.monotonic()
        if last_put <= self._lost_at_revision:
            self._timeout_ends_at = self._revision_after_timeout = None
        elif self._timeout_ends_at is None:
            self._timeout_ends_at = now + self._heartbeat_timeout
        elif self._revision_after_timeout is not None:
            return last_put > self._revision_after_timeout
        elif now >= self._timeout_ends_at:
            self._revision_after_timeout = last_put
        return False
