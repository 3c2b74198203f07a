"""Asks all the clusters at once, and keeps a `Fleet` current. No other module here does I/O."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

import grpc

from daemon.debug.client import Stub, ask_each, connect, timed_out
from daemon.debug.target import Target
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.no_answer import NoAnswerError
from daemon.fleet.changes import cluster_changes, service_change
from daemon.fleet.journey import journey_of
from daemon.fleet.model import STALE_AFTER, Answer, Change, Fleet, Journey, ServiceKey
from daemon.fleet.services import ServiceTable
from daemon.fleet.snapshot import fleet_of

_POLL_PERIOD = 1.0
# Trying again can run the kubeconfig's login plugin, so a lasting error is retried seldom.
_SLOW_RETRY = 30.0
_CHANGES_KEPT = 100
_PAUSE_SHARE = 0.5


class Follower:
    """Follows each cluster's leader. `changed` is set when `snapshot` has something new to give."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self.changed = asyncio.Event()
        self._targets = targets
        self._answers = {
            t.name: Answer(t.name, optional=t.optional, by_address=not t.kubeconfig)
            for t in targets
        }
        self._stubs: dict[str, Stub] = {}
        self._table = ServiceTable()
        self._storing = asyncio.Lock()
        self._last = Fleet()
        # They are kept apart, so that thousands of services do not push out the link that failed.
        self._cluster_changes: deque[Change] = deque(maxlen=_CHANGES_KEPT)
        self._service_changes: deque[Change] = deque(maxlen=_CHANGES_KEPT)

    async def run(self) -> None:
        """Follows the clusters until it is cancelled, and reconnects to any that fails."""
        async with asyncio.TaskGroup() as group:
            for target in self._targets:
                group.create_task(self._keep_following(target))

    async def once(self) -> Fleet:
        """Reads each cluster once, and returns the result."""
        await ask_each(self._targets, lambda target: self._follow(target, until_listed=True))
        return self.snapshot()

    def snapshot(self) -> Fleet:
        """The fleet as it is now. It clears `changed`."""
        self.changed.clear()
        fleet = fleet_of(list(self._answers.values()), self._table)
        self._cluster_changes += cluster_changes(self._last, fleet, time.time())
        self._last = fleet
        changes = sorted((*self._cluster_changes, *self._service_changes), key=lambda c: c.time)
        return replace(fleet, changes=changes[::-1])

    async def explain(self, key: ServiceKey) -> Journey:
        """Explains a service, over the connections that are open."""
        kind = pb.KIND_IMPORT if key.kind == "import" else pb.KIND_SERVICE
        request = pb.ExplainServiceRequest(namespace=key.namespace, name=key.name, kind=kind)

        async def ask(target: Target) -> pb.ExplainServiceResponse:
            answer, stub = self._answers[target.name], self._stubs.get(target.name)
            if stub is None or answer.heard_at is None:
                raise answer.error or NoAnswerError("it has yet to answer")
            if time.time() > answer.heard_at + STALE_AFTER:  # the others must not wait for it
                raise answer.error or NoAnswerError("it has stopped answering")
            try:
                return await stub.ExplainService(request, timeout=target.timeout)
            except grpc.RpcError as error:
                raise NoAnswerError(error.details() or error.code().name) from error
            except asyncio.CancelledError:
                # gRPC also cancels a call whose channel is closed under it.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise NoAnswerError("the connection to it was lost") from None

        return _journey(self._targets, request, await ask_each(self._targets, ask))

    async def _keep_following(self, target: Target) -> None:
        while True:
            await self._follow(target, until_listed=False)
            answer = self._answers[target.name]
            lasts = answer.error and (answer.error.final or answer.error.reason.is_absence)
            await asyncio.sleep(_SLOW_RETRY if lasts else _POLL_PERIOD)

    async def _follow(self, target: Target, *, until_listed: bool) -> None:
        """Reads one connection until it fails, and then stores the error."""
        context = target.name
        try:
            async with connect(target) as stub, aclosing(_summaries(stub, target)) as summaries:
                self._stubs[context] = stub
                unconfirmed = self._table.keys_in(context)
                async for summary, older in summaries:
                    async with self._turn():
                        self._store(context, summary, unconfirmed, older_release=older)
                    # A daemon that cannot list its own cluster says so in its status.
                    stuck = summary.HasField("status") and not summary.status.replica.ready
                    if until_listed and (summary.listed or older or stuck):
                        return
        except NoAnswerError as error:
            self._answers[context] = replace(self._answers[context], error=error)
            self.changed.set()
        finally:
            self._stubs.pop(context, None)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Lets one cluster's message be stored, and then pauses for a share of the time it took.

        A key needs many turns of the event loop. While the clusters list their services, each of
        those turns would otherwise store a message from every one of them.
        """
        async with self._storing:
            started = time.monotonic()
            yield
            await asyncio.sleep((time.monotonic() - started) * _PAUSE_SHARE)

    def _store(
        self,
        context: str,
        summary: pb.WatchSummaryResponse,
        unconfirmed: set[ServiceKey],
        *,
        older_release: bool,
    ) -> None:
        """`unconfirmed` has the services of the last connection that this one has not yet sent."""
        before, now = self._answers[context], time.time()
        changes = self._table.update(context, summary.services)
        unconfirmed.difference_update(change.key for change in changes)
        if unconfirmed and (summary.listed or older_release):
            changes += self._table.remove(context, unconfirmed)
            unconfirmed.clear()
        if before.listed and before.status:
            name = before.status.replica.cluster_name
            described = (service_change(name, each, now) for each in changes)
            self._service_changes += filter(None, described)
        status = summary.status if summary.HasField("status") else before.status
        listed = before.listed or summary.listed
        self._answers[context] = replace(
            before,
            status=status,
            error=None,
            heard_at=now,
            listed=listed,
            older_release=older_release,
        )
        self.changed.set()


async def explain(targets: Sequence[Target], request: pb.ExplainServiceRequest) -> Journey:
    """Connects to each cluster, and explains a service."""

    async def ask(target: Target) -> pb.ExplainServiceResponse:
        async with connect(target) as stub:
            return await stub.ExplainService(request, timeout=target.timeout)

    return _journey(targets, request, await ask_each(targets, ask))


def _journey(
    targets: Sequence[Target],
    request: pb.ExplainServiceRequest,
    results: Sequence[pb.ExplainServiceResponse | NoAnswerError],
) -> Journey:
    by_context = {target.name: each for target, each in zip(targets, results, strict=True)}
    return journey_of(request.namespace, request.name, by_context)


async def _summaries(
    stub: Stub, target: Target
) -> AsyncGenerator[tuple[pb.WatchSummaryResponse, bool], None]:
    """Yields each summary, and whether the daemon is of a release that has only its status."""
    call = stub.WatchSummary(pb.WatchSummaryRequest())
    try:
        while True:
            async with asyncio.timeout(target.timeout):
                summary = await call.read()
            if not isinstance(summary, pb.WatchSummaryResponse):
                raise NoAnswerError("it has ended the stream")
            _check_leads(summary.status.replica, target)
            yield summary, False
    except TimeoutError:
        raise timed_out("it", target.timeout or 0) from None
    except grpc.RpcError as error:
        if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
            raise
    finally:
        call.cancel()
    while True:
        status = await stub.ListClusters(pb.ListClustersRequest(), timeout=target.timeout)
        _check_leads(status.replica, target)
        yield pb.WatchSummaryResponse(status=status), True
        await asyncio.sleep(_POLL_PERIOD)


def _check_leads(replica: pb.Replica, target: Target) -> None:
    if target.kubeconfig and replica.role == pb.ROLE_STANDBY:
        raise NoAnswerError(f"{replica.identity} no longer leads")
