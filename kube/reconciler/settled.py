"""Skips the full slices of a large Service that were right last time and have not changed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from kube.reconciler import Node, Options, Plan, Pod, reconcile
from kube.types import EndpointSlice, Service

S = TypeVar("S")


class _Settled(NamedTuple, Generic[S]):
    """A full slice that needed no write, with the sources that its endpoints were made from."""

    slice: EndpointSlice
    ips: tuple[str, ...]
    sources: tuple[S, ...]


class SettledSlices(Generic[S]):
    """Remembers one Service's correct slices, and gives the reconciler only the rest.

    A source is whatever a Pod is made from. Equal sources must make equal Pods on equal Nodes.
    """

    def __init__(self) -> None:
        self._context: object = None
        self._settled: dict[str, _Settled[S]] = {}

    def reconcile(
        self,
        service: Service,
        rest: dict[str, S],
        to_pods: Callable[[Sequence[S]], tuple[Sequence[Pod], Mapping[str, Node]]],
        existing: Sequence[EndpointSlice],
        options: Options,
    ) -> Plan:
        """Plans the Service's slice writes, skipping full slices that are still correct.

        `rest` maps each address to its source. The skipped slices' addresses are deleted from it.
        """
        known = self._settled if self._context == (service, options) else {}
        self._context, self._settled = (service, options), {}
        unsettled: list[EndpointSlice] = []
        families_kept: set[str] = set()
        for slice_ in existing:
            old = known.get(slice_.metadata.name)
            if old and old.slice is slice_ and tuple(map(rest.get, old.ips)) == old.sources:
                if slice_.address_type in families_kept:
                    self._settled[slice_.metadata.name] = old
                    for ip in old.ips:
                        del rest[ip]
                    continue
                # The reconciler must see one slice of each family, or it adds a placeholder.
                families_kept.add(slice_.address_type)
            unsettled.append(slice_)

        plan = reconcile(service, *to_pods([*rest.values()]), unsettled, options)
        # Store the dict's own key strings: a lookup by the identical object is faster.
        source_keys = dict(zip(rest, rest, strict=True))
        written = {write.slice.metadata.name for write in plan}
        for slice_ in unsettled:
            # During a deletion, a slice may get no write even though it is wrong.
            deleting = service.metadata.deletion_timestamp or slice_.metadata.deletion_timestamp
            full = len(slice_.endpoints) >= options.max_endpoints
            if full and not deleting and slice_.metadata.name not in written:
                ips = tuple(source_keys[endpoint.addresses[0]] for endpoint in slice_.endpoints)
                sources = tuple(rest[ip] for ip in ips)
                self._settled[slice_.metadata.name] = _Settled(slice_, ips, sources)
        return plan
