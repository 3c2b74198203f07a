"""Decides whether we may write imports at all, or must leave them to Cilium's operator."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from daemon.features.mcs.exports.sources import Sources
from kube.errors import ApiError
from kube.listeners import Listeners

# We poll Cilium's ConfigMap, because that needs only the permission to `get` that one object.
_POLL_PERIOD = 10.0

SECOND_WRITER_FIX = (
    "turn off either the MCS of Cilium's operator, which its own flags can turn on, "
    "or our --clustermesh-enable-mcs-api"
)

log = structlog.get_logger()


class Gate:
    """Says whether we may write imports: the CRDs are served, and Cilium's own MCS is off.

    `listeners` are called each time that changes, or that Cilium's MCS is found to be on.
    """

    def __init__(self, sources: Sources, cilium_runs_mcs: Callable[[], Awaitable[bool]]) -> None:
        self.listeners: Listeners[[]] = Listeners()
        self.cilium_is_on: bool | None = None
        self._sources = sources
        self._cilium_runs_mcs = cilium_runs_mcs
        self._last_state = False, False
        self._listed = asyncio.Event()
        for cache in (sources.exports, sources.imported):
            cache.state_listeners.append(self._changed)

    @property
    def is_open(self) -> bool:
        return self.cilium_is_on is False and self._sources.served

    @property
    def hands_back(self) -> bool:
        """Whether Cilium's operator is to take the imports over."""
        return bool(self.cilium_is_on) and self._sources.served

    async def run(self) -> None:
        """Keeps polling whether Cilium's own MCS is on.

        If we are denied its ConfigMap from the start, Cilium's MCS counts as off.
        """
        while True:
            listed = self._listed.is_set()
            try:
                self._set_cilium_is_on(await self._cilium_runs_mcs())
            except ApiError as error:
                log.debug("cannot tell whether Cilium's own MCS is on", error=str(error))
                if error.code == 403 and self.cilium_is_on is None:
                    if not listed:  # a starting apiserver denies everything for a moment
                        await self._listed.wait()
                        continue
                    self._set_cilium_is_on(False)
            await asyncio.sleep(1 if self.cilium_is_on is None else _POLL_PERIOD)

    def _set_cilium_is_on(self, is_on: bool) -> None:
        if is_on and not self.cilium_is_on:
            message = (
                "Cilium's own MCS is on, so we leave imports to it and write only their slices"
            )
            log.warning(message, fix="`clustermesh-sync doctor` says which of the two to turn off")
        elif self.cilium_is_on and not is_on:
            log.info("Cilium's own MCS is no longer on, so we take over its imports")
        self.cilium_is_on = is_on
        self._changed()

    def _changed(self) -> None:
        if self._sources.served:
            self._listed.set()
        before, self._last_state = self._last_state, (self.is_open, self.hands_back)
        if before != self._last_state:
            self.listeners.notify()
