"""An informer: it keeps a Store equal to the apiserver, and stores the results of our writes."""

import asyncio
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager, suppress

import structlog
import tenacity

from kube.api.client import Client
from kube.api.decoding import Unreadable, UnreadableError
from kube.cache.selector import selects
from kube.cache.store import Name, Origin, Store, name_of
from kube.errors import ApiError
from kube.listeners import Listeners
from kube.types import Resource, T

_UNAVAILABLE_PAUSE = 15.0
# From 0.5 s to 6 s, of which a third is jitter.
_BACKOFF = tenacity.wait_exponential(0.33, max=4) + tenacity.wait_random_exponential(0.17, max=2)
# A watch that fails after this long starts a new series of failures.
_STEADY_AFTER = 10.0
# How long discovery may take to show that a CRD is being deleted.
_DISCOVERY_LAG = 0.5

log = structlog.get_logger()


class Informer(Store[T]):
    """A Store that lists and watches one kind of object, in one `namespace` or else in all.

    With a `name` it asks only for the object of that name, which RBAC's resourceNames can allow.

    An informer with any `unavailable_listeners` is optional: if its kind is missing or forbidden,
    it counts as empty. Those listeners are called each time that begins. `served` is false while
    it lasts, and `denied` says whether the kind is forbidden. `state_listeners` are called after
    each listing, and after each attempt that finds the kind unavailable.

    The apiserver deletes a CRD's objects one by one before the CRD. With `confirms_deletes`, such a
    kind counts as missing from the start, at the cost of a listing after each delete.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource[T],
        selector: str = "",
        namespace: str = "",
        name: str = "",
    ) -> None:
        super().__init__()
        self.resource = resource
        scope = namespace and f"in {namespace}"
        self.name = " ".join(filter(None, (resource.plural, name, selector, scope)))
        self.synced = asyncio.Event()
        self.error: ApiError | None = None
        self.served = False
        self.denied = False  # the kind exists, but we may not read it
        self.confirms_deletes = False
        self.state_listeners: Listeners[[]] = Listeners()
        self.unavailable_listeners: Listeners[ApiError] = Listeners()
        self.wanted = asyncio.Event()  # `run` waits until this is set
        self.wanted.set()
        self._client = client
        self._selector = selector
        self._namespace = namespace
        self._only_name = name
        self._fields = name and f"metadata.name={name}"
        self._delayed_events: dict[Name, list[tuple[T | Unreadable, bool]]] = {}
        self._requests: Counter[Name] = Counter()
        self._interrupt: asyncio.Timeout | None = None  # ends the current listing or watch early
        self._awaiting_listing: list[asyncio.Event] = []
        self._watching_since = self._denied_since = math.inf
        self.unreadable_listeners.append(self._log_unreadable)

    @property
    def optional(self) -> bool:
        return bool(self.unavailable_listeners)

    @property
    def failing(self) -> bool:
        """Whether listing or watching fails. A 410 does not count: it only needs a new listing."""
        return self.error is not None and self.error.code != 410

    async def run(self) -> None:
        """Lists and watches for ever. Any failure starts over with a listing."""
        await self.wanted.wait()
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(ApiError), wait=self._backoff
        )
        while True:
            await retrying(self._list_and_watch_once)

    def _log_unreadable(self, name: Name) -> None:
        if obj := self.unreadable.get(name):
            log.warning(
                "cannot read an object; keeping what was made from it",
                resource=self.resource.plural,
                object="/".join(filter(None, name)),
                error=obj.cause,
                fix="correct that field with `kubectl edit`, or delete the object",
            )

    def _backoff(self, state: tenacity.RetryCallState) -> float:
        return max(_BACKOFF(state), self.error.retry_after if self.error else 0)

    async def _list_and_watch_once(self) -> None:
        """Lists and watches until something fails.

        It raises the error, so that the caller backs off, unless the watch had run for a while or
        the kind is optional and unavailable.
        """
        self._watching_since = math.inf
        try:
            await self._list_then_watch()
        except ApiError as error:
            self.error = error
            if await self._pause_if_unavailable(error):
                return
            log_at_level = log.debug if error.code == 410 else log.warning
            log_at_level("cannot watch", resource=self.resource.plural, error=str(error))
            if error.retry_after or time.monotonic() < self._watching_since + _STEADY_AFTER:
                raise

    async def _pause_if_unavailable(self, error: ApiError) -> bool:
        """Handles an error that may mean that an optional kind is missing or forbidden.

        Returns True if the caller should list again without a backoff. Once the kind is known to be
        unavailable, this empties the cache and sleeps first. A kind that was listed before and is
        now forbidden keeps its objects.
        """
        if not self.optional or error.code not in (403, 404):
            return False
        if error.code == 404 and self.resource.older and await self._client.serves(self.resource):
            return False  # the kind is served at another version, so its objects still exist
        if error.code == 403 and self.served:
            # A starting apiserver denies everything for a moment, so keep the cached objects.
            self._denied_since = min(self._denied_since, time.monotonic())
            if time.monotonic() > self._denied_since + _STEADY_AFTER:
                self.denied = True
                self._report_state(len(self._awaiting_listing))
            return False
        if error.code == 403 and not self.synced.is_set() and self._denied_since == math.inf:
            # A starting apiserver denies discovery too. So trust a 403 only after discovery works.
            await self._client.serves(self.resource)
            self._denied_since = time.monotonic()
            return True
        # Authorization comes first, so a missing kind can answer 403 too. Discovery tells which.
        self.denied = error.code == 403 and await self._client.serves(self.resource)
        if self.served or not self.synced.is_set():
            self.unavailable_listeners.notify(error)
        self.served, self.error = False, None
        self.finish_listing((), 0)
        self._report_state(len(self._awaiting_listing))
        await asyncio.sleep(_UNAVAILABLE_PAUSE)
        return True

    def _report_state(self, awaiting: int) -> None:
        """Marks the cache as synced, and wakes the first `awaiting` callers of `relist`."""
        self.state_listeners.notify()
        self.synced.set()
        for _ in range(awaiting):
            self._awaiting_listing.pop(0).set()

    async def relist(self) -> None:
        """Lists again and waits for the result, since a watch can lag unnoticed."""
        if self.synced.is_set() and not self.served:
            return
        self._awaiting_listing.append(listed := asyncio.Event())
        if self._interrupt and not self._interrupt.expired():
            self._interrupt.reschedule(0)
        await listed.wait()

    async def _list_then_watch(self) -> None:
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(None) as self._interrupt:
                        await self._watch_from(await self._list())
        finally:
            self._interrupt = None

    async def _watch_from(self, revision: int) -> None:
        self._watching_since = time.monotonic()
        while True:
            started = time.monotonic()
            watch = self._client.watch(
                self.resource, revision, self._namespace, self._selector, self._fields
            )
            async with aclosing(watch) as events:
                async for event in events:
                    revision = event.revision
                    if event.object is None:
                        continue
                    if event.deleted and self.confirms_deletes:
                        await asyncio.sleep(_DISCOVERY_LAG)
                        return
                    delayed = self._delayed_events.get(name_of(event.object))
                    if delayed is None:
                        self.observe(event.object, event.deleted)
                    else:
                        delayed.append((event.object, event.deleted))
            if time.monotonic() - started < 1:
                raise ApiError("the apiserver ended the watch at once")

    async def _list(self) -> int:
        self.begin_listing()
        awaiting = len(self._awaiting_listing)
        objects: list[T | Unreadable] = []
        pages = self._client.pages(self.resource, self._namespace, self._selector, self._fields)
        async for page, revision in pages:  # noqa: B007
            objects += self.take_page(page, at_once=not self.synced.is_set())
        if self.confirms_deletes and not await self._client.accepts_new(self.resource):
            raise ApiError(f"the CRD of {self.resource.plural} is being deleted", 404)
        self.served, self.denied, self._denied_since = True, False, math.inf
        self.finish_listing(objects, revision)
        if self.failing:
            log.info("watching again", resource=self.resource.plural)
        self.error = None
        self._report_state(awaiting)
        return revision

    async def create(
        self, obj: T, to_cache: Callable[[T], T] = lambda stored: stored, *, manager: str = ""
    ) -> T:
        """Creates the object, and caches the apiserver's response after applying `to_cache`."""
        with self._delaying_events(name_of(obj)):
            created = await self._client.create(self.resource, obj, manager=manager)
            self.learn(to_cache(created), Origin.WRITE)
        return created

    async def update(self, obj: T, to_cache: Callable[[T], T] = lambda stored: stored) -> T:
        with self._delaying_events(name_of(obj)):
            updated = await self._client.update(self.resource, obj)
            self.learn(to_cache(updated), Origin.WRITE)
        return updated

    async def patch(self, old: T, new: T, subresource: str = "") -> T:
        with self._delaying_events(name_of(old)):
            patched = await self._client.patch(self.resource, old, new, subresource)
            self.learn(patched, Origin.WRITE)
        return patched

    async def delete(self, obj: T) -> None:
        with self._delaying_events(name_of(obj)):
            await self._client.delete(self.resource, obj)
            self.forget(obj, Origin.WRITE)

    async def refresh(self, namespace: str, name: str, *, by_list: bool = False) -> T | None:
        """Reads one object from the apiserver now, and updates the cache with the result.

        Returns None if the object does not exist, or is outside the selector or the namespace.
        `by_list` is for an account that may list the kind, but not get it. Raises UnreadableError.
        """
        cached = self._latest((namespace, name))
        with self._delaying_events((namespace, name)):
            try:
                current = await self._read(namespace, name, by_list)
            except UnreadableError as error:
                self.learn(error.object, Origin.WATCH)
                raise
            if current is not None and self._selects(current):
                self.learn(current, Origin.WATCH)
                return current
            if cached is not None:
                self.forget(cached, Origin.WATCH)
        return None

    async def _read(self, namespace: str, name: str, by_list: bool) -> T | None:
        if not by_list:
            return await self._client.get(self.resource, namespace, name)
        fields = "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", name)  # it may have been typed
        pages = self._client.pages(self.resource, namespace, fields=fields)
        found = next(iter([each async for page, _ in pages for each in page]), None)
        if isinstance(found, Unreadable):
            raise UnreadableError(self.resource.model, found)
        return found

    @contextmanager
    def _delaying_events(self, name: Name) -> Iterator[None]:
        """Delays the object's watch events during a request, since they can beat its response."""
        self._delayed_events.setdefault(name, [])
        self._requests[name] += 1
        try:
            yield
        finally:
            self._requests[name] -= 1
            # Wait for the last response, or it could restore an object that an event has deleted.
            if not self._requests[name]:
                del self._requests[name]
                for obj, deleted in self._delayed_events.pop(name):
                    self.observe(obj, deleted)

    def _selects(self, obj: T) -> bool:
        meta = obj.metadata
        in_scope = self._namespace in ("", meta.namespace) and self._only_name in ("", meta.name)
        return in_scope and selects(self._selector, meta.labels)
