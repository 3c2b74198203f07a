"""Spares a large Service the checking of slices that were right last time and have not changed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kube.reconciler import Node, Options, Plan, Pod, reconcile
from kube.types import EndpointSlice, Service


class _Settled(NamedTuple):
    """A slice that needed no write for these pods. It is full, so it can take no others."""

    slice: EndpointSlice
    ips: tuple[str, ...]
    pods: tuple[Pod, ...]


class Shortcut:
    """One for each Service. It gives the reconciler only the part that may need a write."""

    def __init__(self) -> None:
        self._context: object = None
        self._settled: dict[str, _Settled] = {}

    def reconcile(
        self,
        service: Service,
        pods: Iterable[Pod],
        nodes: Mapping[str, Node],
        existing: Sequence[EndpointSlice],
        options: Options,
    ) -> Plan:
        known = self._settled if self._context == (service, nodes, options) else {}
        self._context, self._settled = (service, nodes, options), {}
        rest = {pod.ip: pod for pod in pods}
        unsettled: list[EndpointSlice] = []
        shown: set[str] = set()
        for slice_ in existing:
            old = known.get(slice_.metadata.name)
            if old and old.slice is slice_ and tuple(map(rest.get, old.ips)) == old.pods:
                if slice_.address_type in shown:
                    self._settled[slice_.metadata.name] = old
                    for ip in old.ips:
                        del rest[ip]
                    continue
                # One of each family stays in, or an empty family would get a placeholder.
                shown.add(slice_.address_type)
            unsettled.append(slice_)

        plan = reconcile(service, rest.values(), nodes, unsettled, options)
        written = {write.slice.metadata.name for write in plan}
        for slice_ in unsettled:
            # What is being deleted may go unwritten without being right.
            doomed = service.metadata.deletion_timestamp or slice_.metadata.deletion_timestamp
            full = len(slice_.endpoints) >= options.max_endpoints
            if full and not doomed and slice_.metadata.name not in written:
                own = tuple(rest[endpoint.addresses[0]] for endpoint in slice_.endpoints)
                ips = tuple(pod.ip for pod in own)
                self._settled[slice_.metadata.name] = _Settled(slice_, ips, own)
        return plan
