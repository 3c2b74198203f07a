"""A cache of one kind of object, which never goes back to an older version of one.

It is fed by listings, by a watch, and by the responses to our own requests. The watch may lag
behind those responses; planning on its older versions would duplicate or drop endpoints.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import Any, Generic, TypeVar, cast

from kube.api.decoding import Unreadable
from kube.cache.compact import compacted
from kube.listeners import Listeners
from kube.types import SERVICE_NAME_LABEL, Object, T
from kube.workqueue.urgency import Urgency

Name = tuple[str, str]
K = TypeVar("K", bound=Hashable)


class Origin(Enum):
    """How a cache learned of a change."""

    LIST = auto()
    WATCH = auto()  # a watch event, or a direct read of one object
    WRITE = auto()  # the response to one of our own writes

    @property
    def urgency(self) -> Urgency:
        return Urgency.BACKGROUND if self is Origin.LIST else Urgency.LIVE


def name_of(obj: Object) -> Name:
    return obj.metadata.namespace, obj.metadata.name


def service_of(slice_: Object) -> Name:
    return slice_.metadata.namespace, slice_.metadata.labels.get(SERVICE_NAME_LABEL, "")


def _revision(obj: Object) -> int:
    return int(obj.metadata.resource_version)


class Index(Generic[K, T]):
    """A store's objects, grouped by a key that is made from each."""

    def __init__(self, key_of: Callable[[T], K]) -> None:
        self.key_of = key_of
        self._groups: dict[K, dict[Name, T]] = {}

    def __getitem__(self, key: K) -> Sequence[T]:
        members = self._groups.get(key)
        return tuple(members.values()) if members else ()

    def __contains__(self, key: K) -> bool:
        return key in self._groups

    def __iter__(self) -> Iterator[K]:
        return iter(self._groups)

    def update(self, name: Name, old: T | None, new: T | None) -> None:
        key = self.key_of(new) if new else None
        if old and (old_key := self.key_of(old)) != key:
            del self._groups[old_key][name]
            if not self._groups[old_key]:
                del self._groups[old_key]
        if new:
            self._groups.setdefault(cast(K, key), {})[name] = new


class Store(Generic[T]):
    """Objects by name, with any number of indexes. Handlers get the old and the new object.

    An object that cannot be decoded is in `unreadable`, and its last readable version, if this
    process saw one, stays in `objects`. So check `unreadable` before taking a name for absent.
    `unreadable_listeners` hear of each name that enters or leaves it, or whose cause changes.
    """

    def __init__(self) -> None:
        self.objects: dict[Name, T] = {}
        self.handlers: Listeners[T | None, T | None, Origin] = Listeners(
            urgency_of=lambda _old, _new, origin: origin.urgency
        )
        self.unreadable: dict[Name, Unreadable] = {}
        self.unreadable_listeners: Listeners[Name] = Listeners(urgency_of=lambda _: Urgency.LIVE)
        self._indexes: dict[Callable[[T], Any], Index[Any, T]] = {}
        self._listed_at = 0
        self._gone: dict[
            str, Object
        ] = {}  # by UID, those whose deletion the watch has yet to report
        self._from_requests: set[Name] | None = None  # what answers told us during a listing

    def get(self, namespace: str, name: str) -> T | None:
        return self.objects.get((namespace, name))

    def index(self, key_of: Callable[[T], K]) -> Index[K, T]:
        """The objects grouped by `key_of`. Callers that pass the same function share one index."""
        if key_of not in self._indexes:
            index = self._indexes[key_of] = Index(key_of)
            for name, obj in self.objects.items():
                index.update(name, None, obj)
        return self._indexes[key_of]

    def begin_listing(self) -> None:
        self._gone.clear()
        self._from_requests = set()

    def take_page(self, page: Iterable[T | Unreadable], *, at_once: bool) -> list[T | Unreadable]:
        """A page's objects, to keep for `finish_listing`. Those that we have are not held twice.

        With `at_once` new ones are stored now, which spreads the work of a first listing. That is
        only for a store that nobody trusts yet: a later listing must show all together.
        """
        kept: list[T | Unreadable] = []
        for obj in page:
            cached = self.objects.get(name := name_of(obj))
            kept.append(cached if cached is not None and cached == obj else compacted(obj))
            if at_once and cached is None and obj.metadata.uid not in self._gone:
                self._set(name, kept[-1], Origin.LIST)
        return kept

    def finish_listing(self, objects: Sequence[T | Unreadable], revision: int) -> None:
        # Only these may be newer than the listing. Others that look newer are from before a
        # restore of the apiserver's storage.
        newer = {
            name
            for name in self._from_requests or ()
            if (latest := self._latest(name)) and _revision(latest) > revision
        }
        self._from_requests = None
        self._listed_at = revision
        # The watch starts here, so it will never report a deletion that the listing reflects.
        uids = {obj.metadata.uid for obj in objects} if self._gone else ()
        self._gone = {
            uid: obj for uid, obj in self._gone.items() if uid in uids or _revision(obj) > revision
        }
        listed = {name_of(obj): obj for obj in objects if obj.metadata.uid not in self._gone}
        for name, obj in listed.items():
            cached = self._latest(name)
            if obj is not cached and obj != cached and name not in newer:
                self._set(name, obj, Origin.LIST)
        for name in (self.objects.keys() | self.unreadable.keys()) - listed.keys() - newer:
            self._set(name, None, Origin.LIST)

    def observe(self, obj: T | Unreadable, deleted: bool) -> None:
        """Applies a watch event."""
        if obj.metadata.uid in self._gone:
            if deleted:
                del self._gone[obj.metadata.uid]
        elif self._is_newer(obj):
            self._set(name_of(obj), None if deleted else obj, Origin.WATCH)

    def learn(self, obj: T | Unreadable, origin: Origin) -> None:
        """Stores an object that a request returned, unless a newer version is cached."""
        if self._is_newer(obj):
            self._gone.pop(obj.metadata.uid, None)
            self._set(name_of(obj), obj, origin)
            if self._from_requests is not None:
                self._from_requests.add(name_of(obj))

    def forget(self, obj: Object, origin: Origin) -> None:
        """Removes an object that a request deleted, or found to be gone."""
        cached = self._latest(name_of(obj))
        if cached is not None and cached.metadata.uid == obj.metadata.uid:
            self._gone[obj.metadata.uid] = cached
            self._set(name_of(obj), None, origin)

    def _latest(self, name: Name) -> Object | None:
        return self.unreadable.get(name) or self.objects.get(name)

    def _is_newer(self, obj: Object) -> bool:
        cached = self._latest(name_of(obj))
        return _revision(obj) > max(self._listed_at, _revision(cached) if cached else 0)

    def _set(self, name: Name, new: T | Unreadable | None, origin: Origin) -> None:
        before = self.unreadable.pop(name, None)
        if isinstance(new, Unreadable):
            self.unreadable[name] = new
            if before is None or before.cause != new.cause:
                self.unreadable_listeners.notify(name)
            return
        self._replace(name, new, origin)
        if before:
            self.unreadable_listeners.notify(name)

    def _replace(self, name: Name, new: T | None, origin: Origin) -> None:
        old = self.objects.get(name)
        if old is None and new is None:
            return
        if new is None:
            del self.objects[name]
        else:
            self.objects[name] = new
        for index in self._indexes.values():
            index.update(name, old, new)
        self.handlers.notify(old, new, origin)
