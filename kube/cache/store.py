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
    """The namespace and name of the Service that an EndpointSlice belongs to."""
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
    """Objects by namespace and name, with any number of indexes.

    `handlers` are called with the old object, the new object and the origin of each change.

    An object that cannot be decoded is in `unreadable`. Its last readable version, if this process
    saw one, stays in `objects`. So check `unreadable` before treating a name as absent.
    `unreadable_listeners` are called with each name that enters or leaves `unreadable`, or whose
    decoding error changes.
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
        # By UID, the objects that we know to be deleted, until the watch reports that too.
        self._deleted: dict[str, Object] = {}
        # During a listing, the names that were stored from responses to our own requests.
        self._from_requests: set[Name] | None = None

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
        self._deleted.clear()
        self._from_requests = set()

    def take_page(self, page: Iterable[T | Unreadable], *, at_once: bool) -> list[T | Unreadable]:
        """Returns the objects of one page of a listing, to be passed to `finish_listing`.

        An unchanged object is replaced by its cached copy, to save memory. With `at_once`, new
        objects are stored now, which spreads the work of the first listing. Later listings must not
        do that, because readers would see a mix of two listings.
        """
        kept: list[T | Unreadable] = []
        for obj in page:
            cached = self.objects.get(name := name_of(obj))
            kept.append(cached if cached is not None and cached == obj else compacted(obj))
            if at_once and cached is None and obj.metadata.uid not in self._deleted:
                self._set(name, kept[-1], Origin.LIST)
        return kept

    def finish_listing(self, objects: Sequence[T | Unreadable], revision: int) -> None:
        """Replaces the contents with a complete listing, except where a request saw newer data."""
        # Only a response that arrived during the listing can be newer than it. Any other object
        # with a higher revision dates from before a restore of the apiserver's storage.
        newer = {
            name
            for name in self._from_requests or ()
            if (latest := self._latest(name)) and _revision(latest) > revision
        }
        self._from_requests = None
        self._listed_at = revision
        # The watch starts here, so it will never report a deletion that the listing reflects.
        uids = {obj.metadata.uid for obj in objects} if self._deleted else ()
        self._deleted = {
            uid: obj
            for uid, obj in self._deleted.items()
            if uid in uids or _revision(obj) > revision
        }
        listed = {name_of(obj): obj for obj in objects if obj.metadata.uid not in self._deleted}
        for name, obj in listed.items():
            cached = self._latest(name)
            if obj is not cached and obj != cached and name not in newer:
                self._set(name, obj, Origin.LIST)
        for name in (self.objects.keys() | self.unreadable.keys()) - listed.keys() - newer:
            self._set(name, None, Origin.LIST)

    def observe(self, obj: T | Unreadable, deleted: bool) -> None:
        """Applies a watch event."""
        if obj.metadata.uid in self._deleted:
            if deleted:
                del self._deleted[obj.metadata.uid]
        elif self._is_newer(obj):
            self._set(name_of(obj), None if deleted else obj, Origin.WATCH)

    def learn(self, obj: T | Unreadable, origin: Origin) -> None:
        """Stores an object that a request returned, unless a newer version is cached."""
        if self._is_newer(obj) or (origin is Origin.WRITE and self._is_other_form(obj)):
            self._deleted.pop(obj.metadata.uid, None)
            self._set(name_of(obj), obj, origin)
            if self._from_requests is not None:
                self._from_requests.add(name_of(obj))

    def forget(self, obj: Object, origin: Origin) -> None:
        """Removes from the cache an object that a request deleted, or found to be gone."""
        cached = self._latest(name_of(obj))
        if cached is not None and cached.metadata.uid == obj.metadata.uid:
            self._deleted[obj.metadata.uid] = cached
            self._set(name_of(obj), None, origin)

    def _latest(self, name: Name) -> Object | None:
        return self.unreadable.get(name) or self.objects.get(name)

    def _is_newer(self, obj: Object) -> bool:
        # The answer to a read can arrive after the answer to a later delete.
        known = self._latest(name_of(obj)) or self._deleted.get(obj.metadata.uid)
        return _revision(obj) > max(self._listed_at, _revision(known) if known else 0)

    def _is_other_form(self, obj: Object) -> bool:
        """Whether the cache has this very version, but not in the form that a writer wants kept."""
        cached = self.objects.get(name_of(obj))
        return cached is not None and _revision(cached) == _revision(obj) and cached != obj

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
