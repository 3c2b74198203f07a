"""Publishes this cluster's keys to one etcd, through outages of etcd or the apiserver.

1. Connect, and retry after any etcd error.
2. Wait for the exporter lock. While nobody has it, keep the stored keys from expiring.
3. With the lock, list the local cluster again, and run `KeyspaceSync`.
4. If our copy of the local cluster stops being current, give up the lock and go back to step 2.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import structlog
import tenacity

from clustermesh.etcd import DeniedError, EtcdError, FellBehindError, connect
from clustermesh.etcd.errors import task_group
from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.publish.desired_keys import DesiredKeys
from clustermesh.publish.keyspace_sync import KeyspaceSync
from clustermesh.publish.stats import Stats
from clustermesh.publish.writer import Writer

# Limits our writes if something else keeps changing our keys.
_REPAIR_PAUSE = 0.5

log = structlog.get_logger()


class RecordSource(NamedTuple):
    """The callbacks of whatever fills the desired keys from the local cluster."""

    problem: Callable[[], Awaitable[str]]  # why it is not current now; empty if it is
    wait_for_outage: Callable[[], Awaitable[str]]  # returns a problem that has lasted
    rebuild: Callable[[], Awaitable[None]]  # makes the desired keys anew, from a new listing


class Publisher:
    """Writes the desired keys to one etcd, while it has the lock and its source is current."""

    def __init__(
        self,
        config: EtcdConfig,
        desired: DesiredKeys,
        source: RecordSource,
        stats: Stats,
        *,
        identity: str,
        has_ended: Callable[[str], bool],
        lease_ttl: int,
        heartbeat_period: float,
    ) -> None:
        self.stats = stats
        self._config = config
        self._desired = desired
        self._source = source
        self._identity = identity
        self._has_ended = has_ended
        self._lease_ttl = lease_ttl
        self._heartbeat_period = heartbeat_period
        self._fallbacks: dict[bytes, bytes] = {}

    async def run(self) -> None:
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(EtcdError),
            wait=tenacity.wait_random(0.2, 2),
            before_sleep=self._note_failure,
        ):
            with attempt:
                await self._connect_and_write()

    async def _connect_and_write(self) -> None:
        async with connect(self._config) as connection, task_group() as group:
            self.stats.reachable = True
            group.create_task(connection.serve())
            while True:
                writer = Writer(connection, self._desired.cluster, self._identity, self._lease_ttl)
                try:
                    await self._stand_by(writer)
                    self.stats.holds_lock = True
                    await self._lead(writer)
                finally:
                    self.stats.lost_lock()
                    await writer.release()

    async def _stand_by(self, writer: Writer) -> None:
        async with task_group() as group:
            preserving = group.create_task(writer.preserve(self._heartbeat_period))
            await writer.acquire(self._source.problem, self._has_ended)
            preserving.cancel()

    async def _lead(self, writer: Writer) -> None:
        """Publishes until the local cluster cannot be read, so another exporter can take over."""
        async with task_group() as group:
            tasks = group.create_task(writer.renew()), group.create_task(self._write(writer))
            problem = await self._source.wait_for_outage()
            log.warning("giving up the lock: our view is not current", error=problem)
            for task in tasks:
                task.cancel()

    async def _write(self, writer: Writer) -> None:
        # Our watch of the apiserver may lag unnoticed. Only a listing that starts after we took
        # the lock is sure to be at least as new as what the last holder wrote.
        await self._source.rebuild()
        while True:
            with writer.connection.inbox() as inbox, suppress(FellBehindError):
                sync = KeyspaceSync(self._desired, writer, inbox, self._fallbacks, self.stats)
                await sync.run(self._heartbeat_period)
            await asyncio.sleep(_REPAIR_PAUSE)

    def _note_failure(self, state: tenacity.RetryCallState) -> None:
        error = state.outcome.exception() if state.outcome else None
        denied = isinstance(error, DeniedError)
        self.stats.reachable = denied  # etcd did answer
        self.stats.errors += 1
        fix = "give --etcd-config the certificate of a user that may write, such as admin-<cluster>"
        log.warning(
            "cannot write to etcd; will retry", error=f"{error}: {fix}" if denied else str(error)
        )
