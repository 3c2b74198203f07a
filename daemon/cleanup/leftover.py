"""One thing that the daemon wrote, and the way to remove it."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from kube.client import Client
from kube.errors import ApiError
from kube.types import Resource, T


class Leftover(NamedTuple):
    """`cluster` is the remote cluster that it came from, if any."""

    kind: str
    namespace: str
    name: str
    cluster: str
    detail: str
    remove: Callable[[], Awaitable[None]]


def of_object(
    client: Client, resource: Resource[T], obj: T, kind: str, cluster: str = "", detail: str = ""
) -> Leftover:
    """Its removal fails if the object has changed since it was read, and so since it was shown."""

    async def remove() -> None:
        try:
            await client.delete(resource, obj)
        except ApiError as error:
            if error.code != 404:
                raise

    return Leftover(kind, obj.metadata.namespace, obj.metadata.name, cluster, detail, remove)
