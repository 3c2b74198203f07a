"""Keeps a cluster's keys in one etcd equal to its offer, across outages of any kind."""

import asyncio

import structlog
import tenacity

from clustermesh.config_file import EtcdConfig
from clustermesh.etcd import DeniedError, EtcdError, connect
from clustermesh.etcd.errors import task_group
from clustermesh.publish.fill import Fill
from clustermesh.publish.offer import Offer
from clustermesh.publish.writer import Writer

# Bounds the cost of something that keeps changing our keys.
_REPAIR_PAUSE = 0.5

log = structlog.get_logger()


class Publisher:
    """`offer` must be complete before `run`: whatever it lacks is deleted."""

    def __init__(
        self,
        config: EtcdConfig,
        offer: Offer,
        *,
        identity: str,
        lease_ttl: int,
        heartbeat_period: float,
    ) -> None:
        self._config = config
        self._offer = offer
        self._identity = identity
        self._lease_ttl = lease_ttl
        self._heartbeat_period = heartbeat_period
        self._fallbacks: dict[bytes, bytes] = {}

    async def run(self) -> None:
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(EtcdError),
            wait=tenacity.wait_random(0.2, 2),
            before_sleep=_log_failure,
        ):
            with attempt:
                await self._connect_and_write()

    async def _connect_and_write(self) -> None:
        async with connect(self._config) as connection:
            writer = Writer(connection, self._offer.cluster, self._identity, self._lease_ttl)
            try:
                await writer.acquire()
                await self._write(writer)
            except asyncio.CancelledError:
                await writer.release()
                raise

    async def _write(self, writer: Writer) -> None:
        async with task_group() as group:
            group.create_task(writer.connection.serve())
            group.create_task(writer.renew())
            while True:
                with writer.connection.inbox() as inbox:
                    fill = Fill(self._offer, writer, inbox, self._fallbacks)
                    await fill.run(self._heartbeat_period)
                await asyncio.sleep(_REPAIR_PAUSE)


def _log_failure(state: tenacity.RetryCallState) -> None:
    error = state.outcome.exception() if state.outcome else None
    hint = ": give --etcd-config the certificate of a user that may write, such as admin-<cluster>"
    text = f"{error}{hint if isinstance(error, DeniedError) else ''}"
    log.warning("cannot write to etcd; will retry", error=text)
