"""Keeps one connection open for all the peers that are read from the same etcd."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable

import tenacity

from clustermesh.etcd import Connection, EtcdError, connect
from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.read.store.view import Cause, Problem
from clustermesh.read.store.view_writer import ViewWriter

# Each clustermesh-apiserver replica has its own etcd. If no peer's services have been healthy on a
# connection for this many seconds, we reconnect, which may reach another replica.
_LONGEST_UNHEALTHY = 30.0
# From 0.2 s to 3 s. With a dial's 5 s timeout, an etcd that is back is reached within 10 s.
_BACKOFF = tenacity.wait_exponential(0.2, max=1) + tenacity.wait_random_exponential(0.3, max=2)

# Finds a more exact cause for a dial that has failed, if it can.
Diagnose = Callable[[EtcdConfig], Awaitable[Problem | None]]


class EtcdConnector:
    """Connects to one etcd, and connects again with backoff whenever the connection fails.

    Each of `writers` is told of every failure and every successful probe.
    """

    def __init__(self, config: EtcdConfig, diagnose: Diagnose | None = None) -> None:
        self.writers: list[ViewWriter] = []
        self._config = config
        self._diagnose = diagnose
        self._targets = deque(random.sample(config.targets, len(config.targets)))
        self._connection: Connection | None = None
        self._connected = asyncio.Event()
        self._healthy_at = 0.0

    async def connection(self) -> Connection:
        """The open connection. Waits until there is one."""
        while self._connection is None:
            await self._connected.wait()
        return self._connection

    def is_current(self, connection: Connection) -> bool:
        return connection is self._connection

    async def run(self) -> None:
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(EtcdError), wait=_BACKOFF
        ):
            with attempt:
                self._healthy_at = 0.0  # it stays so if the dial fails
                try:
                    await self._connect_and_serve(attempt.retry_state)
                except _NoHealthyPeerError:
                    raise
                except EtcdError as error:
                    problem = Problem(Cause.UNREACHABLE, str(error))
                    if self._diagnose and not self._healthy_at:
                        problem = await self._diagnose(self._config) or problem
                    for writer in self.writers:
                        writer.set_problem(problem)
                    raise

    async def _connect_and_serve(self, retry: tenacity.RetryCallState) -> None:
        async with connect(self._config, self._targets) as connection:
            # When this connection ends, the other endpoints are tried first.
            self._targets.remove(connection.target)
            self._targets.append(connection.target)
            self._connection, self._healthy_at = connection, time.monotonic()
            self._connected.set()
            try:
                await connection.serve(lambda: self._after_probe(connection, retry))
            finally:
                self._connection = None
                self._connected.clear()

    def _after_probe(self, connection: Connection, retry: tenacity.RetryCallState) -> None:
        retry.attempt_number = 1  # the connection has lasted, so the backoff starts over
        now, endpoint = time.monotonic(), str(connection.target)
        for writer in self.writers:
            writer.record_contact(
                endpoint, connection.etcd_id, connection.contact_at, connection.round_trip
            )
            if not (writer.view.failing or writer.view.table.exports):
                self._healthy_at = now
        if now > self._healthy_at + _LONGEST_UNHEALTHY:
            raise _NoHealthyPeerError


class _NoHealthyPeerError(EtcdError):
    """We closed a working connection to try another endpoint. This is not reported as an outage."""
