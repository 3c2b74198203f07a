"""The Examine call: doctor's checks, with the daemon's own settings, files, network and account."""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import grpc

from daemon.debug import messages
from daemon.debug.selection import RequestError
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.installation import DoctorSettings
from daemon.runtime.feature import Feature
from kube.api.client import Client

_MOST_CALLERS = 8  # so that they cannot take all of the server's calls
_REST = 2.0  # between two runs
_STAGGER = 0.02  # between two peers' handshakes, so that slice writes get their turns
_LONGEST_RUN = 60.0


class Examiner:
    """Runs the checks for any number of callers, one run at a time.

    A caller gets a run that began after it asked, so it sees the effect of a fix. Those that wait
    for the same run share it. The request has no fields, so it cannot choose what is dialled.
    """

    def __init__(
        self,
        client: Client,
        features: Sequence[Feature],
        settings: DoctorSettings,
        leading: Callable[[], bool],
    ) -> None:
        self._client = client
        self._features = features
        self._settings = settings
        self._leading = leading
        self._turn = asyncio.Lock()
        self._callers = 0
        self._answer = pb.ExamineResponse()
        self._answer_began = self._ended = -math.inf

    async def examine(self) -> pb.ExamineResponse:
        """Raises RequestError if too many callers wait, or the checks take too long."""
        if self._callers >= _MOST_CALLERS:
            raise RequestError(grpc.StatusCode.RESOURCE_EXHAUSTED, "the daemon is busy; try again")
        now = asyncio.get_running_loop().time
        asked = now()
        self._callers += 1
        try:
            async with self._turn:
                if self._answer_began < asked:
                    await asyncio.sleep(max(0, self._ended + _REST - now()))
                    began = now()
                    try:
                        self._answer, self._answer_began = await self._run_in_time(), began
                    finally:
                        self._ended = now()
                return self._answer
        finally:
            self._callers -= 1

    async def _run_in_time(self) -> pb.ExamineResponse:
        try:
            return await asyncio.wait_for(self._run(), _LONGEST_RUN)
        except TimeoutError:
            message = f"the daemon's checks took over {_LONGEST_RUN:g}s"
            raise RequestError(grpc.StatusCode.ABORTED, message) from None

    async def _run(self) -> pb.ExamineResponse:
        # Imported here, since most daemons are never asked.
        from daemon.diagnostics.doctor.examination import examine
        from daemon.diagnostics.doctor.local import check_local
        from daemon.diagnostics.doctor.members import read_members
        from daemon.diagnostics.pod_networks import stored_verdicts

        settings, features, members = self._settings, self._features, None
        if not self._leading():  # Consul's check is a write that never applies
            features = [replace(each, checks=()) for each in features]
        if settings.mesh:
            async with self._client.another(settings.timeout) as client:
                where = settings.cluster_name, settings.lease_namespace
                members = await read_members(client, *where)
        local = check_local(self._client.another(settings.timeout), features, settings)
        verdicts = stored_verdicts(self._client, settings.lease_name, settings.lease_namespace)
        found = await examine(local, verdicts, members, settings, _STAGGER)
        return pb.ExamineResponse(
            cluster_name=found.cluster,
            local=map(messages.step, found.local),
            peer_list=map(messages.step, found.peer_list),
            peers=[
                pb.ExaminedPeer(name=name, steps=map(messages.step, findings))
                for name, findings in found.peers.items()
            ],
            mcs=settings.clustermesh_enable_mcs_api,
            clusterset_service_cidr=settings.clusterset_service_cidr,
        )
