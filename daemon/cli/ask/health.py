"""Finds the first problem in one daemon's status, and implements `status --wait`."""

import asyncio
import time
from collections.abc import Callable

from daemon.cli.ask.findings import is_wrong
from daemon.debug.client import connect
from daemon.debug.target import Target
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.no_answer import NoAnswerError, Silence
from daemon.imports.health import Reach
from daemon.runtime.findings import some

DRAINED, BLOCKED = "Drained", "Blocked"

_POLL_PERIOD = 0.25
_LEADER_SEARCH_PERIOD = 1.0


def first_problem(status: pb.ListClustersResponse) -> str:
    """Names the status's first problem, to complete "Waiting for ...". Empty if all is well."""
    if finding := next(filter(is_wrong, status.findings), None):
        return f"the end of {finding.reason}"
    failing = []
    for cluster in (each for each in status.clusters if each.mode != BLOCKED):
        if cluster.state != "ready":
            failing.append(f"{cluster.name} ({cluster.problem.reason})")
        # Pods that have never answered may only be behind a NetworkPolicy, which is no failure.
        elif cluster.pod_network.verdict == Reach.UNREACHABLE:
            failing.append(f"{cluster.name} ({cluster.pod_network.problem.reason})")
    return some(failing)


def _work_left(status: pb.ListClustersResponse) -> str:
    if status.replica.role == pb.ROLE_STANDBY and not status.replica.leader:
        return "a leader"
    return "queued writes" if status.sync.backlog else ""


async def wait_until_well(
    target: Target, timeout: float, say: Callable[[str], None], *, fleet: bool = False
) -> tuple[pb.ListClustersResponse, str]:
    """Returns the daemon's status, and what it was still waiting for if `timeout` has passed.

    `say` prints progress. In a `fleet`, it does not wait for a cluster that needs no daemon.
    Raises NoAnswerError.
    """
    deadline = time.monotonic() + (timeout or float("inf"))
    said = leader = ""

    def waiting_for(awaited: str) -> None:
        nonlocal said
        if awaited not in ("", said):
            say(f"Waiting for {awaited}")
            said = awaited

    while True:  # the daemon may start, restart or hand over while we wait
        try:
            async with connect(target) as stub:
                was_done = False
                while True:
                    request = pb.ListClustersRequest()
                    status = await stub.ListClusters(request, timeout=target.timeout)
                    if target.kubeconfig:
                        if status.replica.role != pb.ROLE_LEADER:
                            raise NoAnswerError(f"{status.replica.identity} no longer leads")
                        if leader not in ("", status.replica.identity):
                            say(f"The leader is now {status.replica.identity}")
                        leader = status.replica.identity
                    awaited = first_problem(status) or _work_left(status)
                    # Require two good answers in a row: a write leaves the backlog before it is
                    # made.
                    if (was_done and not awaited) or time.monotonic() > deadline:
                        return status, awaited
                    was_done = not awaited
                    waiting_for(awaited)
                    await asyncio.sleep(_POLL_PERIOD)
        except NoAnswerError as error:
            absent = target.optional and error.reason is Silence.NOT_INSTALLED
            needless = fleet and (absent or error.reason is Silence.EXPORTER_ONLY)
            if error.final or needless or time.monotonic() > deadline:
                raise
            waiting_for(f"the leader: {error}" if target.kubeconfig else "the daemon")
            await asyncio.sleep(_LEADER_SEARCH_PERIOD if target.kubeconfig else _POLL_PERIOD)
