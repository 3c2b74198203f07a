"""Runs the tasks that read the peers' etcds, and reports metrics for each peer."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from functools import partial

from prometheus_client.registry import Collector

from clustermesh.formats.keyspace import Format
from clustermesh.formats.records import Name
from clustermesh.peers.validity import Validity, validities
from clustermesh.read.imported import Imported
from clustermesh.read.mesh import Mesh
from clustermesh.read.store.state import State
from clustermesh.read.store.view import View
from daemon.imports.filters.proof import has_nodes
from daemon.imports.imports import Imports
from daemon.imports.peers import Peers
from daemon.local.services import LocalServices
from daemon.runtime.caches import Caches
from daemon.runtime.feature import Expiry, Feature
from daemon.runtime.metrics import Labelled, gauge
from daemon.runtime.supervisor import Supervisor
from kube.mcs import SERVICE_IMPORTS, ClusterStatus
from kube.workqueue.urgency import Urgency

_MCS_PREFIX = "derived-"


def feature(mesh: Mesh, peers: Peers, supervisor: Supervisor) -> Feature:
    tasks = {"mesh": partial(mesh.run, supervisor.supervise)}
    collectors = _PeerMetrics(mesh, peers).collectors()
    return Feature(
        name="mesh", tasks=tasks, collectors=collectors, expiries=lambda: _expiries(mesh)
    )


def _expiries(mesh: Mesh) -> Iterator[Expiry]:
    for cluster, config in mesh.configs().items():
        view = mesh.views.get(cluster)
        for kind, validity in validities(config):
            if kind == "ca":
                yield Expiry(validity.end, "CA", cluster)
            elif not (view and view.is_member):  # for a member, we renew it ourselves
                yield Expiry(validity.end, "client certificate", cluster)
        if view and view.ttl_ends_at:
            yield Expiry(time.time() + view.ttl_ends_at - time.monotonic(), "cache TTL", cluster)


class LocalImports(Imported):
    """Tells the mesh what this cluster has already imported from each peer.

    Each answer waits until the local caches are listed.
    """

    def __init__(self, caches: Caches, local: LocalServices, imports: Imports) -> None:
        self._local = local
        self._imports = imports
        self._caches = caches

    async def had_nodes(self, cluster: str) -> bool:
        await self._listed()
        pairs = self._imports.pairs.of_cluster(cluster)
        return has_nodes(None, (each for pair in pairs for each in self._imports.slices[pair]))

    async def priorities(self, cluster: str, exports: bool) -> tuple[Set[Name], Set[Name]]:
        """The names that are imported from the peer now, and those that have opted in.

        The mesh keeps these records first when the peer exceeds its memory budget.
        """
        await self._listed()
        imports = self._imports
        if exports:
            cache = self._caches.get(SERVICE_IMPORTS)
            await cache.synced.wait()
            listed = ClusterStatus(cluster)
            return {n for n, each in cache.objects.items() if listed in each.status.clusters}, set()
        local = self._local
        in_use = (pair.name for pair in imports.pairs.of_cluster(cluster) if pair in imports.slices)
        wanted = (name for name in local.services.objects if not local.refusal(name))
        return {local.target(n).record for n in in_use}, {local.target(n).record for n in wanted}

    async def _listed(self) -> None:
        for cache in self._caches.required:
            await cache.synced.wait()


class _PeerMetrics:
    def __init__(self, mesh: Mesh, peers: Peers) -> None:
        self._mesh = mesh
        self._exports: defaultdict[str, set[Name]] = defaultdict(set)
        if not mesh.exports:
            peers.record_listeners.append(self._record_changed)
            peers.cluster_listeners.append(self._cluster_changed)

    def collectors(self) -> list[Collector]:
        views, started_at = self._mesh.views.values(), time.monotonic()

        def each(name: str, help_text: str, value: Callable[[View], float]) -> Labelled:
            return Labelled(
                f"remote_cluster_{name}",
                help_text,
                ("target_cluster",),
                lambda: {(view.name,): value(view) for view in views},
            )

        def each_certificate(
            name: str, help_text: str, value: Callable[[Validity], float]
        ) -> Labelled:
            return Labelled(
                f"remote_cluster_certificate_{name}_timestamp_seconds",
                help_text,
                ("target_cluster", "certificate"),
                lambda: {
                    (cluster, kind): value(validity)
                    for cluster, config in self._mesh.configs().items()
                    for kind, validity in validities(config)
                },
            )

        return [
            gauge("remote_clusters", "Remote clusters that are configured.", views.__len__),
            each("readiness_status", "1 while it is ready.", lambda v: v.state is State.READY),
            each("failures", "Times that it has failed.", lambda v: v.failures),
            each("last_failure_ts", "Unix time of its last failure, or 0.", _last_failure),
            each("cache_revocations", "Times that its cache TTL ended.", lambda v: v.expiries),
            each("services", "Services that it publishes.", lambda v: len(v.table.services)),
            each("service_exports", "Its MCS exports.", self._count_exports),
            each("endpoint_slices", "Slices that it publishes.", _slices),
            each("decoded_backends", "Its backends that a local Service wants.", _decoded),
            each("rejected_records", "Its refused keys.", lambda v: self._mesh.rejected(v.name)),
            each(
                "held_bytes",
                "The memory that its records take, as counted against --max-peer-bytes.",
                lambda v: sum(table.budget.used for table in self._mesh.tables(v.name)),
            ),
            each(
                "budget_used_ratio",
                "The share of --max-peer-bytes that its services, or its exports, have filled.",
                lambda v: max(t.budget.used / t.budget.limit for t in self._mesh.tables(v.name)),
            ),
            each(
                "over_budget",
                "1 while some of its records are left out.",
                lambda v: any(table.budget.exceeded for table in self._mesh.tables(v.name)),
            ),
            each("cached", "1 if it is read through KVStoreMesh.", lambda v: v.cached),
            each(
                "seconds_since_contact",
                "Seconds since its etcd answered, or since our start if it never has.",
                lambda v: time.monotonic() - (v.contact_at or started_at),
            ),
            each_certificate("expiration", "When a certificate for it expires.", lambda v: v.end),
            each_certificate("start", "When that certificate became valid.", lambda v: v.start),
            Labelled(
                "remote_cluster_state",
                "Always 1. The labels give its state, and the cause if it is not ready.",
                ("target_cluster", "state", "cause"),
                lambda: _states(views),
            ),
            Labelled(
                "remote_cluster_exports_state",
                "Always 1. The same for its MCS exports, if they are read.",
                ("target_cluster", "state", "cause"),
                lambda: _states(self._mesh.export_views.values()),
            ),
        ]

    def _count_exports(self, view: View) -> int:
        """How many exports the peer has. If exports are not read, it counts derived Services."""
        exports = self._mesh.export_views.get(view.name)
        return len(exports.table.services if exports else self._exports[view.name])

    def _record_changed(self, cluster: str, name: Name, _: Urgency) -> None:
        if name[1].startswith(_MCS_PREFIX):
            summary = self._mesh.views[cluster].table.summary(name)
            if summary and summary.backends:
                self._exports[cluster].add(name)
            else:
                self._exports[cluster].discard(name)

    def _cluster_changed(self, cluster: str) -> None:
        if cluster not in self._mesh.views:
            self._exports.pop(cluster, None)


def _states(views: Iterable[View]) -> dict[tuple[str, ...], float]:
    return {(v.name, v.state, v.problem.cause if v.problem else ""): 1 for v in views}


def _last_failure(view: View) -> float:
    return round(time.time() - time.monotonic() + view.last_failure[1]) if view.last_failure else 0


def _decoded(view: View) -> int:
    return sum(entry.summary.backends for entry in view.table.records.values() if entry.record)


def _slices(view: View) -> int:
    return 0 if view.table.config.format is Format.SERVICES else len(view.table.records)
