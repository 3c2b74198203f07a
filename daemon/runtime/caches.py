"""The informers that all features share: one for each resource and selector."""

from collections.abc import Callable, Iterator
from typing import Any

from kube.api.client import Client
from kube.cache.informer import Informer
from kube.errors import ApiError
from kube.types import Resource, T


class Caches:
    """Makes each informer when it is first asked for. The process runs them all."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.required: list[Informer[Any]] = []
        self._informers: dict[tuple[Resource[Any], str], Informer[Any]] = {}

    def __iter__(self) -> Iterator[Informer[Any]]:
        return iter(self._informers.values())

    def get(
        self,
        resource: Resource[T],
        selector: str = "",
        *,
        required: bool = False,
        on_demand: bool = False,
        if_unavailable: Callable[[ApiError], None] | None = None,
    ) -> Informer[T]:
        """The cache of those objects. The process is not ready until a `required` one is listed.

        With `if_unavailable`, a kind that is not served, or is denied us, counts as empty. A cache
        that all ask for `on_demand` costs nothing until its `wanted` is set.
        """
        if (resource, selector) not in self._informers:
            informer = Informer(self.client, resource, selector, if_unavailable)
            informer.wanted.clear()
            self._informers[resource, selector] = informer
        informer = self._informers[resource, selector]
        if not on_demand:
            informer.wanted.set()
        if required and informer not in self.required:
            self.required.append(informer)
        return informer

    def failing(self) -> list[Informer[Any]]:
        """The required caches that cannot be kept current."""
        return [informer for informer in self.essential() if informer.failing]

    def essential(self) -> list[Informer[Any]]:
        """The required caches of kinds that every cluster has, and that the sync cannot lack."""
        return [informer for informer in self.required if not informer.optional]
