"""Tells whether the exporter's caches are still following the apiserver."""

import asyncio
import time

from daemon.runtime.caches import Caches
from kube.api.client import path_of
from kube.errors import ApiError
from kube.types import NAMESPACES

_CHECK_PERIOD = 2.0
# One broken connection is not worth a hand-over, which costs a listing of the whole cluster.
_GRACE = 3.0


class ApiserverHealth:
    """Checks the informers, and probes the link, on which a watch can be silent for long."""

    def __init__(self, caches: Caches) -> None:
        self._caches = caches

    async def problem(self) -> str:
        """Why the caches cannot be trusted now; empty if they can."""
        for informer in self._caches.required:
            await informer.synced.wait()
        try:
            await self._caches.client.request("GET", f"{path_of(NAMESPACES)}?limit=1")
        except ApiError as error:
            if error.code != 429:  # a busy apiserver goes on serving the watches that it has
                return str(error)
        failing = self._caches.failing()
        return f"cannot watch {failing[0].resource.plural}: {failing[0].error}" if failing else ""

    async def wait_for_outage(self) -> str:
        """Returns a problem once it has lasted."""
        healthy_at = time.monotonic()
        while True:
            await asyncio.sleep(_CHECK_PERIOD)
            if not (problem := await self.problem()):
                healthy_at = time.monotonic()
            elif time.monotonic() - healthy_at > _GRACE:
                return problem
