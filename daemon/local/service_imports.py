"""The ServiceImports that aliases name, and whether a missing one is known to be gone."""

import asyncio
from contextlib import suppress

from daemon.local.targets import Exporters, exporters_of
from daemon.runtime.caches import Caches
from kube.api.decoding import UnreadableError
from kube.cache.store import Name, Origin, name_of
from kube.listeners import Listeners
from kube.mcs import SERVICE_IMPORTS, ServiceImport

# An import that someone deletes is made again at once. For this many seconds it is not yet missing.
_RETURN_PERIOD = 5.0


class ServiceImports:
    """The cached ServiceImports.

    `listeners` are called with each name whose answers have changed. None means any name.
    """

    def __init__(self, caches: Caches) -> None:
        self.listeners: Listeners[Name | None] = Listeners()
        self._cache = caches.get(SERVICE_IMPORTS, if_unavailable=lambda _: None)
        self._may_return: dict[Name, asyncio.TimerHandle] = {}
        self._listed = False
        self._cache.handlers.append(self._import_changed)
        self._cache.unreadable_listeners.append(self.listeners.notify)
        self._cache.state_listeners.append(self._state_changed)

    def exporters(self, name: Name) -> Exporters | None:
        """The import's exporters; None if there is no such import."""
        imported = self._cache.get(*name)
        return exporters_of(imported) if imported else None

    def may_exist(self, name: Name) -> bool:
        """Whether an import that is not in the cache may exist all the same, or is about to."""
        unlisted = not self._listed or self._cache.denied
        return unlisted or name in self._cache.unreadable or name in self._may_return

    async def refresh(self, name: Name) -> None:
        if self._cache.served:
            with suppress(UnreadableError):
                await self._cache.refresh(*name, by_list=True)

    def _import_changed(
        self, old: ServiceImport | None, new: ServiceImport | None, origin: Origin
    ) -> None:
        if not (imported := new or old) or (old and new and exporters_of(old) == exporters_of(new)):
            return
        if timer := self._may_return.pop(name := name_of(imported), None):
            timer.cancel()
        if new is None and origin is not Origin.WRITE:
            loop = asyncio.get_running_loop()
            self._may_return[name] = loop.call_later(_RETURN_PERIOD, self._stayed_away, name)
        self.listeners.notify(name)

    def _stayed_away(self, name: Name) -> None:
        del self._may_return[name]
        self.listeners.notify(name)

    def _state_changed(self) -> None:
        self._listed = True
        self.listeners.notify(None)
