"""Says which Services are published to Consul, and gives each cluster's backends for them."""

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
from daemon.runtime.caches import Caches
from kube.cache.store import Name, service_of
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

    def exclusion(self, name: Name) -> str:
        """Why the Service is not published; empty if it is."""
        if reason := self.out_of_scope(name):
            return reason
        return f"it has {SYNC}=false" if opts_out(self._local.services.objects[name]) else ""

    def out_of_scope(self, name: Name) -> str:
        """Why the Service is not synced or its namespace is excluded; empty if neither is so."""
        if self._local.refusal(name):
            return "the Service is not synced"
        if not self._denied.isdisjoint(("*", name[0])):
            return "its namespace is in --consul-deny-namespaces"
        if self._allowed.isdisjoint(("*", name[0])):
            return "its namespace is not in --consul-allow-namespaces"
        return ""

    def of(self, pair: Pair) -> Source:
        """One cluster's backends, for a Service that is published."""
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
