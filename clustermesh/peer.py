"""Follows one remote cluster across connections, and times its cache TTL."""

import asyncio

import structlog

from clustermesh.decoding import decode_awaited
from clustermesh.etcd import Connection, DeniedError, EtcdError
from clustermesh.health import Health
from clustermesh.link import Link
from clustermesh.tail import Tail
from clustermesh.view import Cause, Problem, View

_RETRY_PERIOD = 2.0

log = structlog.get_logger()


class Peer:
    def __init__(self, view: View, cache_ttl: float, heartbeat_timeout: float) -> None:
        self.view = view
        self._cache_ttl = cache_ttl
        self._health = Health(view, heartbeat_timeout)
        self._tail: Tail | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._ttl_ended = False

    async def follow(self, link: Link) -> None:
        self.report(Problem(Cause.SYNCING, "connecting"))
        link.users[self.view] = self.report
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(decode_awaited(self.view))
                group.create_task(self._keep_tailing(link))
        finally:
            del link.users[self.view]

    def prove_again(self) -> None:
        if self._tail:
            self._tail.prove_again()

    def report(self, problem: Problem | None) -> None:
        view = self.view
        if problem is None:
            self.stop_ttl()
            log.info(
                "cluster is ready",
                cluster=view.name,
                format=view.table.config.format,
                cached=view.cached,
                services=len(view.table.services),
            )
            return
        is_news = view.problem is None or view.problem.cause is not problem.cause
        view.fail(problem)
        if problem.cause is Cause.SYNCING:
            return
        if is_news:
            log.warning(
                "cluster is not ready",
                cluster=view.name,
                state=view.state,
                cause=problem.cause,
                error=problem.message,
            )
        if self._cache_ttl and self._expiry is None:
            self._expiry = asyncio.get_running_loop().call_later(self._cache_ttl, self._end_ttl)
        self._expire_if_due()

    def stop_ttl(self) -> None:
        self._ttl_ended = False
        if self._expiry:
            self._expiry.cancel()
            self._expiry = None

    async def _keep_tailing(self, link: Link) -> None:
        while True:
            connection = await link.connection()
            try:
                await self._tail_once(connection)
            except EtcdError as error:
                if not link.carries(connection):
                    continue  # the link has said why
                self.report(self._problem(error, connection))
                await asyncio.sleep(_RETRY_PERIOD)

    async def _tail_once(self, connection: Connection) -> None:
        view = self.view
        view.endpoint, view.contact_at = str(connection.target), connection.contact_at
        view.etcd_id = connection.etcd_id
        with connection.inbox(join=True) as inbox:
            self._tail = Tail(view, self._health, connection, inbox, self.report)
            try:
                await self._tail.run()
            finally:
                self._tail = None

    def _problem(self, error: EtcdError, connection: Connection) -> Problem:
        if not isinstance(error, DeniedError):
            return Problem(Cause.UNREACHABLE, f"{connection.target}: {error}")
        return Problem(
            Cause.DENIED,
            f"{connection.target} denies our certificate's user the keys of {self.view.name}: "
            "check that the file has the cluster's real name, and the certificate that it expects",
        )

    def _end_ttl(self) -> None:
        self._ttl_ended = True
        self._expire_if_due()

    def _expire_if_due(self) -> None:
        view = self.view
        # A peer that is back gets to finish its listing, however short the TTL.
        failing = view.problem is not None and view.problem.cause is not Cause.SYNCING
        # KVStoreMesh has its own TTL. Ours would turn one local outage into the loss of every peer.
        if self._ttl_ended and failing and not (view.expired or view.cached):
            log.warning("cluster's cache TTL has ended", cluster=view.name)
            view.expire()
