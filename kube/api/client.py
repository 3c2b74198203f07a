"""Typed calls to the apiserver."""

from collections.abc import AsyncGenerator, AsyncIterator
from functools import cached_property
from typing import Any, Generic
from urllib.parse import quote, urlencode

import aiohttp
import msgspec

from kube.api.decoding import Unreadable, decode, decode_item, decode_object, decode_page
from kube.api.transport import Transport
from kube.conditions import made_valid
from kube.errors import ApiError, from_status
from kube.types import Condition, Object, Resource, T

MERGE_PATCH = "application/merge-patch+json"

_PAGE_SIZE = 500
# The server ends each watch after this long, so a longer silence means a dead link.
_WATCH_SECONDS = 30


class WatchEvent(msgspec.Struct, Generic[T], frozen=True):
    """One event of a watch. `object` is None for a bookmark, which only advances the revision."""

    revision: int
    object: T | Unreadable | None = None
    deleted: bool = False


class _Frame(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Served(msgspec.Struct):
    name: str
    verbs: tuple[str, ...] = ()


class _Discovery(msgspec.Struct):
    resources: list[_Served] = []


def path_of(resource: Resource[T], namespace: str = "", name: str = "") -> str:
    root = "/api/" if resource.group_version == "v1" else "/apis/"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    leaf = f"/{quote(name, safe=':')}" if name else ""
    return f"{root}{resource.group_version}{scope}/{resource.plural}{leaf}"


class Client(Transport):
    """Reads, writes and watches objects, as the structs of their `Resource`."""

    @property
    def _stream_timeout(self) -> aiohttp.ClientTimeout:
        return aiohttp.ClientTimeout(connect=self._timeout.connect, sock_read=_WATCH_SECONDS + 5)

    @cached_property
    def _served(self) -> dict[Resource[Any], Resource[Any]]:
        """The version at which each resource was last found to be served."""
        return {}

    async def as_served(self, resource: Resource[T]) -> Resource[T]:
        """The resource at the newest version that the cluster served at the last discovery."""
        if resource.older and resource not in self._served:
            await self.serves(resource)
        return self._served.get(resource, resource)

    async def _path(self, resource: Resource[T], namespace: str = "", name: str = "") -> str:
        return path_of(await self.as_served(resource), namespace, name)

    async def _body(self, resource: Resource[T], obj: T) -> Any:
        if not resource.kind:
            return obj
        version = (await self.as_served(resource)).group_version
        fields = msgspec.to_builtins(obj, enc_hook=lambda _: None)
        return {"apiVersion": version, "kind": resource.kind, **fields}

    async def get(self, resource: Resource[T], namespace: str, name: str) -> T | None:
        path = await self._path(resource, namespace, name)
        body = await self._get(path)
        # A version that is no longer served answers 404 too, but the object still exists.
        if body is None and resource.older and await self.serves(resource):
            current = await self._path(resource, namespace, name)
            body = None if current == path else await self._get(current)
        return None if body is None else decode_object(body, resource.model)

    async def _get(self, path: str) -> bytes | None:
        try:
            return await self.request("GET", path)
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    async def create(
        self, resource: Resource[T], obj: T, *, dry_run: bool = False, manager: str = ""
    ) -> T:
        """Creates the object. With `manager`, managedFields credit its fields to that name."""
        path = await self._path(resource, obj.metadata.namespace)
        options = {"dryRun": "All" if dry_run else "", "fieldManager": manager}
        if query := urlencode({key: value for key, value in options.items() if value}):
            path += f"?{query}"
        body = await self._body(resource, obj)
        return decode_object(await self.request("POST", path, body), resource.model)

    async def update(self, resource: Resource[T], obj: T) -> T:
        """Replaces the object, provided that its UID and resourceVersion are still `obj`'s.

        Use it only for a kind whose struct has every field. It would erase the others, so any other
        kind needs `patch`.
        """
        path = await self._path(resource, obj.metadata.namespace, obj.metadata.name)
        body = await self._body(resource, obj)
        return decode_object(await self.request("PUT", path, body), resource.model)

    async def patch(self, resource: Resource[T], old: T, new: T, subresource: str = "") -> T:
        """Sends only what differs from `old`, so fields that we do not model stay as they are.

        It fails if the object has changed since `old`. `subresource` may be "status".
        """
        changes = _merge_patch(*msgspec.to_builtins((old, new), enc_hook=lambda _: None))
        changes.setdefault("metadata", {})["resourceVersion"] = old.metadata.resource_version
        path = await self._path(resource, old.metadata.namespace, old.metadata.name)
        path += f"/{subresource}" if subresource else ""
        try:
            body = await self.request("PATCH", path, changes, content_type=MERGE_PATCH)
        except ApiError as error:
            # The patch repeats other controllers' conditions, which a newer CRD may reject.
            status = changes.get("status", {})
            listed = list(status.get("conditions") or ())
            valid = msgspec.to_builtins(made_valid(msgspec.convert(listed, list[Condition])))
            if error.code != 422 or valid == listed:
                raise
            status["conditions"] = valid
            body = await self.request("PATCH", path, changes, content_type=MERGE_PATCH)
        return decode_object(body, resource.model)

    async def delete(self, resource: Resource[T], obj: T, *, dry_run: bool = False) -> None:
        """Deletes the object, provided that its UID and resourceVersion are still `obj`'s."""
        meta = obj.metadata
        preconditions = {"uid": meta.uid, "resourceVersion": meta.resource_version}
        options = {"preconditions": preconditions, "dryRun": ["All"] if dry_run else []}
        await self.request("DELETE", await self._path(resource, meta.namespace, meta.name), options)

    async def serves(self, resource: Resource[T]) -> bool:
        """Whether the apiserver has this kind, at any of its versions. It needs no permission."""
        for version in (resource.group_version, *resource.older):
            if await self._discover(version, resource.plural):
                self._served[resource] = msgspec.structs.replace(resource, group_version=version)
                return True
        self._served.pop(resource, None)
        return False

    async def accepts_new(self, resource: Resource[T]) -> bool:
        """Whether the kind is served, and its CRD is not being deleted. It needs no permission."""
        served = await self._discover(resource.group_version, resource.plural)
        return served is not None and "create" in served.verbs

    async def _discover(self, version: str, plural: str) -> _Served | None:
        group = await self._get(f"/apis/{version}")
        resources = decode(group, _Discovery).resources if group else ()
        return next((each for each in resources if each.name == plural), None)

    async def serves_group(self, group: str) -> bool:
        """Whether the apiserver has any kind of this API group. It needs no permission."""
        return await self._get(f"/apis/{group}") is not None

    async def list_all(
        self, resource: Resource[T], namespace: str = "", selector: str = "", fields: str = ""
    ) -> tuple[list[T], int]:
        """Every matching object, and the revision at which they were read.

        An object that cannot be decoded is returned with only its metadata, so that the caller does
        not treat it as absent.
        """
        objects: list[T] = []
        async for page, revision in self.pages(resource, namespace, selector, fields):  # noqa: B007
            objects += (
                each.metadata_only(resource.model) if isinstance(each, Unreadable) else each
                for each in page
            )
        return objects, revision

    async def pages(
        self, resource: Resource[T], namespace: str = "", selector: str = "", fields: str = ""
    ) -> AsyncIterator[tuple[list[T | Unreadable], int]]:
        """Yields each page of a listing, with the listing's revision. There is at least one."""
        if resource.older:
            self._served.pop(resource, None)  # its CRD may have changed since the last listing
        collection = await self._path(resource, namespace)
        query = {"limit": str(_PAGE_SIZE), "labelSelector": selector, "fieldSelector": fields}
        while True:
            path = f"{collection}?{urlencode(query)}"
            async with self.open("GET", path, self._stream_timeout) as response:
                items, metadata = decode_page(await response.read(), resource.model)
            yield items, int(metadata.resource_version)
            if not metadata.next:
                return
            query["continue"] = metadata.next

    async def watch(
        self,
        resource: Resource[T],
        revision: int,
        namespace: str = "",
        selector: str = "",
        fields: str = "",
    ) -> AsyncGenerator[WatchEvent[T]]:
        """Yields the watch events after `revision`, until the server ends the request."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": _WATCH_SECONDS,
            "resourceVersion": revision,
            "labelSelector": selector,
            "fieldSelector": fields,
        }
        path = f"{await self._path(resource, namespace)}?{urlencode(query)}"
        async with self.open("GET", path, self._stream_timeout) as response:
            # aiohttp's own line reader refuses long lines, and an event may take megabytes.
            buffer = bytearray()
            async for chunk in response.content.iter_any():
                buffer += chunk
                if b"\n" in chunk:
                    *lines, buffer = buffer.split(b"\n")
                    for line in lines:
                        yield _event(decode(line, _Frame), resource.model)


def _merge_patch(old: Any, new: Any) -> Any:
    """The JSON merge patch from `old` to `new`. Null removes a key; lists are replaced whole."""
    if not isinstance(old, dict) or not isinstance(new, dict | None):
        return new
    new = new or {}  # remove our keys one by one, since null would remove unknown keys too
    keys = (key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    return {key: _merge_patch(old.get(key), new.get(key)) for key in keys}


def _event(frame: _Frame, model: type[T]) -> WatchEvent[T]:
    if frame.type == "ERROR":
        raise from_status(bytes(frame.object))
    if frame.type == "BOOKMARK":
        return WatchEvent(int(decode(frame.object, Object).metadata.resource_version))
    obj = decode_item(frame.object, model)
    return WatchEvent(int(obj.metadata.resource_version), obj, frame.type == "DELETED")
