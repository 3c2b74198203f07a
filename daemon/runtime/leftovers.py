"""Things that a feature has written, and that cleanup can remove."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from kube.api.client import Client
from kube.errors import ApiError
from kube.types import Resource, T


class Leftover(NamedTuple):
    """An object or entry for cleanup to remove. `cluster` is the peer that it came from, if any."""

    kind: str
    namespace: str
    name: str
    cluster: str
    detail: str
    remove: Callable[[], Awaitable[None]]
    last: bool = False  # it must be removed after all others


def of_object(
    client: Client, resource: Resource[T], obj: T, cluster: str = "", detail: str = ""
) -> Leftover:
    """A Leftover for a Kubernetes object. Removing it fails if the object has since changed."""
    meta, remove = obj.metadata, partial(_delete, client, resource, obj)
    return Leftover(resource.model.__name__, meta.namespace, meta.name, cluster, detail, remove)


async def existing(client: Client, resource: Resource[T], selector: str = "") -> list[T]:
    """Lists the objects, without those that are already being deleted."""
    objects, _ = await client.list_all(resource, selector=selector)
    return [each for each in objects if not each.metadata.deletion_timestamp]


async def _delete(client: Client, resource: Resource[T], obj: T) -> None:
    try:
        await client.delete(resource, obj)
    except ApiError as error:
        if error.code != 404:
            raise
