"""The informers that all features share: one for each resource, selector, namespace and name."""

from collections.abc import Callable, Iterator
from typing import Any

from kube.api.client import Client
from kube.cache.informer import Informer
from kube.errors import ApiError
from kube.types import Resource, T


class Caches:
    """The shared informers. Each is created when first asked for, and `manager.run` runs them."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.required: list[Informer[Any]] = []
        self._informers: dict[tuple[Resource[Any], str, str, str], Informer[Any]] = {}
        self._never_optional: set[Informer[Any]] = set()

    def __iter__(self) -> Iterator[Informer[Any]]:
        return iter(self._informers.values())

    def get(
        self,
        resource: Resource[T],
        selector: str = "",
        *,
        namespace: str = "",
        name: str = "",
        required: bool = False,
        on_demand: bool = False,
        if_unavailable: Callable[[ApiError], None] | None = None,
    ) -> Informer[T]:
        """The shared cache of those objects. The options of all callers combine, in any order.

        - If any caller passes `required`, the process is not ready until the cache is listed.
        - If every caller passes `on_demand`, the cache starts only when its `wanted` is set.
        - If any caller passes `if_unavailable`, a kind that is missing or forbidden counts as
          empty, and each such function is called when that begins.

        Raises ValueError if one caller passes `required` without `if_unavailable`, and another
        passes `if_unavailable`. The first would take a forbidden listing for deleted objects.
        """
        key = resource, selector, namespace, name
        if key not in self._informers:
            self._informers[key] = Informer(self.client, resource, selector, namespace, name)
            self._informers[key].wanted.clear()
        informer = self._informers[key]
        if not on_demand:
            informer.wanted.set()
        if required and informer not in self.required:
            self.required.append(informer)
        if if_unavailable and if_unavailable not in informer.unavailable_listeners:
            informer.unavailable_listeners.append(if_unavailable)
        if required and not if_unavailable:
            self._never_optional.add(informer)
        if informer.optional and informer in self._never_optional:
            raise ValueError(f"one caller needs {informer.name}, and another lets it be missing")
        return informer

    def failing(self) -> list[Informer[Any]]:
        """The essential caches that cannot be kept current."""
        return [informer for informer in self.essential() if informer.failing]

    def essential(self) -> list[Informer[Any]]:
        """The required caches whose kind may not be missing or forbidden."""
        return [informer for informer in self.required if not informer.optional]
