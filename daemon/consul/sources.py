"""Which Services are published, and each cluster's backends for them."""

from collections.abc import Iterable

from clustermesh.records import Record, merge
from daemon import annotations
from daemon.consul.flags import split_namespaces
from daemon.consul.plan import Source
from daemon.consul.settings import SYNC, opts_out
from daemon.core import Core
from daemon.explain.backends import usable
from daemon.own_slices import current_slices
from daemon.sync.decision import Action, Reason
from daemon.sync.guard import Clash
from daemon.sync.pairs import Pair
from daemon.sync.standins import backends_in
from kube.informer import Informer
from kube.store import Name, service_of
from kube.types import ENDPOINT_SLICES


class Sources:
    def __init__(self, core: Core) -> None:
        self.own_slices = Informer(
            core.client,
            ENDPOINT_SLICES,
            selector=annotations.OTHER_SLICES,
            index=service_of,
        )
        self._core = core
        self._allowed = split_namespaces(core.options.consul_allow_namespaces)
        self._denied = split_namespaces(core.options.consul_deny_namespaces)

    def exclusion(self, name: Name) -> str:
        """Why the Service is not published; empty if it is."""
        if reason := self.out_of_scope(name):
            return reason
        return f"it has {SYNC}=false" if opts_out(self._core.local.services.objects[name]) else ""

    def out_of_scope(self, name: Name) -> str:
        """Why the Service is not published whatever its Consul annotations say; else empty."""
        if self._core.local.refusal(name):
            return "the Service is not synced"
        if not self._denied.isdisjoint(("*", name[0])):
            return "its namespace is in --consul-deny-namespaces"
        if self._allowed.isdisjoint(("*", name[0])):
            return "its namespace is not in --consul-allow-namespaces"
        return ""

    def of(self, name: Name, registered: Iterable[Pair]) -> dict[Pair, Source]:
        """For a Service that is published. Pairs in `registered` may be known to Consul alone."""
        core = self._core
        here = Pair(*name, core.options.cluster_name)
        service = core.local.service_for(here)
        sources = {}
        for pair in dict.fromkeys((here, *core.sync.pairs.of_service(name), *registered)):
            source = self._local(name) if pair == here else self._remote(pair)
            sources[pair] = source._replace(backends=usable(service, source.backends))
        return sources

    def _local(self, name: Name) -> Source:
        service = self._core.local.services.objects[name]
        if not annotations.is_shared(service):
            return Source()
        slices = current_slices(service, self.own_slices.group(name))
        records = [Record(name, tuple(backends_in([slice_]))) for slice_ in slices]
        return Source(merge(records).backends if records else ())

    def _remote(self, pair: Pair) -> Source:
        decision = self._core.sync.decide(pair)
        if decision.action is Action.REMOVE:
            return Source()
        if decision.action is Action.HOLD:
            # What the slices hold is enough to refill a Consul that has come back empty.
            return Source(tuple(backends_in(self._core.local.slices.group(pair))), complete=False)
        withheld = {drop.address for drop in decision.drops if isinstance(drop.reason, Clash)}
        complete = decision.reason in (Reason.SYNCED, Reason.EXPIRED)
        return Source(decision.backends, complete, withheld)
