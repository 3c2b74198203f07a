"""Says which Services are published to Consul, and gives each cluster's backends for them.

Consul knows an import by its derived name, whichever name its Service has. So its instances keep
their IDs when it moves, and publishers agree on whose they are. That name is called the origin.
"""

from functools import partial

from clustermesh.formats.records import Record, merge
from daemon.features.consul.namespaces import split_namespaces
from daemon.features.consul.plan import Source
from daemon.features.consul.settings import SYNC, opts_out
from daemon.imports.decision import Action, Reason
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.local import annotations
from daemon.local.services import LocalServices
from daemon.local.slices import backends_in, current_slices, usable
from daemon.local.targets import Kind, is_staged
from daemon.runtime.caches import Caches
from kube.cache.store import Name, service_of
from kube.mcs import is_derived_name
from kube.types import ENDPOINT_SLICES, Service


class Sources:
    """The backends to register: a peer's from the decision, and our own from the local slices."""

    def __init__(
        self,
        caches: Caches,
        local: LocalServices,
        imports: Imports,
        cluster: str,
        allowed: str,
        denied: str,
    ) -> None:
        self.cluster = cluster
        self.own_cache = caches.get(ENDPOINT_SLICES, annotations.OTHER_SLICES)
        self.own = self.own_cache.index(service_of)
        self._local = local
        self._imports = imports
        self._allowed, self._denied = split_namespaces(allowed), split_namespaces(denied)

    def origin_of(self, name: Name) -> Name:
        """The name by which Consul knows the Service."""
        target = self._local.target(name)
        return target.record if target.kind is Kind.IMPORT else name

    def name_of(self, origin: Name) -> Name:
        """The name of the origin's Service, which need not exist."""
        local = self._local
        holders = (n for n in local.targets_of(origin) if local.target(n).kind is Kind.IMPORT)
        return min(holders, default=origin)

    def service(self, origin: Name) -> Service:
        return self._local.services.objects[self.name_of(origin)]

    def pairs(self, origin: Name) -> list[Pair]:
        """The origin's pairs, including the one for this cluster."""
        found = self._imports.pairs.of_service(self.name_of(origin))
        return [Pair(*origin, each) for each in {self.cluster, *(p.cluster for p in found)}]

    def is_moving(self, origin: Name) -> bool:
        """Whether the origin is an import whose next Service has slices, but does not exist yet."""
        imports = self._imports
        pairs = (pair for name in both_names(origin) for pair in imports.pairs.of_service(name))
        return any(is_staged(each) for pair in pairs for each in imports.slices[pair])

    def exclusion(self, origin: Name) -> str:
        """Why the Service is not published; empty if it is."""
        if reason := self.out_of_scope(origin):
            return reason
        return f"it has {SYNC}=false" if opts_out(self.service(origin)) else ""

    def out_of_scope(self, origin: Name) -> str:
        """Why the Service is not synced or its namespace is excluded; empty if neither is so."""
        name = self.name_of(origin)
        if self._local.refusal(name) or self.origin_of(name) != origin:
            return "the Service is not synced"
        if not self._denied.isdisjoint(("*", name[0])):
            return "its namespace is in --consul-deny-namespaces"
        if self._allowed.isdisjoint(("*", name[0])):
            return "its namespace is not in --consul-allow-namespaces"
        return ""

    def of(self, pair: Pair) -> Source:
        """One cluster's backends, for an origin that is published."""
        pair = Pair(*self.name_of(pair.name), pair.cluster)
        service = self._imports.decide(pair.name).service
        unsteered = pair.cluster == self.cluster and not self._local.target(pair.name).takes_local
        source = self._own(service, pair) if unsteered else self._decided(pair)
        return source._replace(backends=usable(service, source.backends))

    def _own(self, service: Service, pair: Pair) -> Source:
        slices = current_slices(service, self.own[pair.name])
        records = [Record(pair.name, tuple(backends_in([each]))) for each in slices]
        listed = annotations.is_shared(service) or pair.name in self._local.import_targets
        return Source(merge(records).backends if records and listed else ())

    def _decided(self, pair: Pair) -> Source:
        decision = self._imports.decision_for(pair)
        if decision.action is Action.REMOVE:
            return Source()
        # While a peer is not synced, the backends come from the slices, to refill an empty Consul.
        complete = decision.reason in (Reason.SYNCED, Reason.EXPIRED)
        if pair.cluster == self.cluster:
            return Source(decision.backends, complete)
        return Source(decision.backends, complete, partial(self._imports.forbidden, pair))


def both_names(name: Name) -> list[Name]:
    """The name and, if it looks like that of an import's Service, the other that it can have."""
    if not is_derived_name(name[1]):
        return [name]
    digest = name[1].partition("-")[2]
    return [(name[0], f"{prefix}-{digest}") for prefix in ("derived", "clusterset")]
