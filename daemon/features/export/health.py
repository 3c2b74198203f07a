"""Tells whether the exporter's caches are still following the apiserver."""

import asyncio
import time

from daemon.runtime.caches import Caches
from kube.api.client import path_of
from kube.errors import ApiError
from kube.types import NAMESPACES

_CHECK_PERIOD = 2.0
# A shorter problem is ignored, since handing over to another replica costs a full listing.
_GRACE = 3.0


class ApiserverHealth:
    """Detects apiserver outages from the informers and a request, as a dead watch can be silent."""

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
        """Waits until a problem has lasted for a few seconds, and returns it."""
        healthy_at = time.monotonic()
        while True:
            await asyncio.sleep(_CHECK_PERIOD)
            if not (problem := await self.problem()):
                healthy_at = time.monotonic()
            elif time.monotonic() - healthy_at > _GRACE:
                return problem
