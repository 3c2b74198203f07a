"""A pair is a local Service and one source cluster. It is the key for which slices are written."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from daemon.local.annotations import IMPORT
from kube.cache.store import Name
from kube.mcs import SOURCE_CLUSTER_LABEL
from kube.types import SERVICE_NAME_LABEL, EndpointSlice


class Pair(NamedTuple):
    """A local Service, and a cluster from which it may get endpoints: a peer, or this one."""

    namespace: str
    service: str
    cluster: str

    @property
    def name(self) -> Name:
        return self.namespace, self.service


def pair_of(slice_: EndpointSlice) -> Pair:
    """The pair that one of our slices belongs to, according to its labels."""
    meta = slice_.metadata
    service = meta.labels.get(SERVICE_NAME_LABEL, "")
    # A twin has no such label, and that of a headless import's local slice is in upper case.
    if not service.islower() and IMPORT in meta.annotations:
        service = next((o.name for o in meta.owner_references if o.kind == "Service"), "")
    return Pair(meta.namespace, service, meta.labels.get(SOURCE_CLUSTER_LABEL, ""))


class PairIndex:
    """A set of pairs that can be looked up by Service or by cluster, without a scan."""

    def __init__(self) -> None:
        self._by_service: dict[Name, tuple[Pair, ...]] = {}
        self._by_cluster: dict[str, set[Pair]] = {}

    def __iter__(self) -> Iterator[Pair]:
        """Iterates over a copy, so that the caller may await between two pairs."""
        return iter([pair for pairs in self._by_service.values() for pair in pairs])

    def __contains__(self, pair: Pair) -> bool:
        return pair in self._by_cluster.get(pair.cluster, ())

    def services(self) -> Iterable[Name]:
        return self._by_service.keys()

    def of_service(self, name: Name) -> tuple[Pair, ...]:
        return self._by_service.get(name, ())

    def only_source(self, name: Name) -> str:
        """The Service's source cluster, if it has exactly one. Otherwise it is empty."""
        pairs = self.of_service(name)
        return pairs[0].cluster if len(pairs) == 1 else ""

    def of_cluster(self, cluster: str) -> list[Pair]:
        return list(self._by_cluster.get(cluster, ()))

    def update(self, pair: Pair, exists: bool) -> None:
        """Adds the pair if it `exists`, and removes it otherwise."""
        if exists == (pair in self):
            return
        siblings = self._by_service.pop(pair.name, ())
        if exists:
            self._by_service[pair.name] = (*siblings, pair)
            self._by_cluster.setdefault(pair.cluster, set()).add(pair)
            return
        if others := tuple(other for other in siblings if other != pair):
            self._by_service[pair.name] = others
        self._by_cluster[pair.cluster].remove(pair)
        if not self._by_cluster[pair.cluster]:
            del self._by_cluster[pair.cluster]
