"""Builds the Multi-Cluster Services feature, with its metrics."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from daemon.features.mcs.addresses.allocator import Allocator
from daemon.features.mcs.addresses.book import AddressBook
from daemon.features.mcs.carriers.controller import Carriers
from daemon.features.mcs.controller import ImportController
from daemon.features.mcs.exports.budgets import Budgets
from daemon.features.mcs.exports.sources import Sources
from daemon.features.mcs.gate import Gate
from daemon.features.mcs.leftovers import leftovers
from daemon.features.mcs.marks import AllowList, is_marked
from daemon.features.mcs.mover import Mover
from daemon.features.mcs.reports.findings import ImportFindings
from daemon.features.mcs.reports.problems import problems, publishing_problems
from daemon.features.mcs.reports.vanished import VanishedImports
from daemon.features.mcs.shapes.publishers import Publishers
from daemon.features.mcs.shapes.shape import Shapes
from daemon.features.mcs.status import ADDRESS_CONDITION
from daemon.features.mcs.writer import ImportWriter
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.imports import Imports
from daemon.imports.peers import Peers
from daemon.imports.settings import ExportsVia
from daemon.local.exports import EXPORTER_LEASE
from daemon.local.services import LocalServices
from daemon.runtime.caches import Caches
from daemon.runtime.feature import MANAGE, READ, WATCH, Feature, OptionalApi, Permission
from daemon.runtime.metrics import Labelled, gauge
from kube.cache.store import Name
from kube.mcs import GROUP, SERVICE_IMPORTS

_PERMISSIONS = (
    Permission(GROUP, "serviceexports", READ),
    Permission(GROUP, "serviceexports/status", ("patch",)),
    Permission(GROUP, "serviceimports", MANAGE),
    Permission(GROUP, "serviceimports/status", ("patch",)),
    # For blockOwnerDeletion, where OwnerReferencesPermissionEnforcement is on.
    Permission(GROUP, "serviceimports/finalizers", ("update",)),
    Permission("", "services", (*READ, "create", "patch", "delete")),
    Permission("networking.k8s.io", "servicecidrs", WATCH),
    Permission("networking.k8s.io", "ipaddresses", (*WATCH, "create", "delete")),
)


def feature(
    caches: Caches,
    peers: Peers,
    local: LocalServices,
    policies: PolicyCache,
    imports: Imports,
    has_imported: Callable[[Name], bool],
    range_names: Sequence[str],
    cilium_runs_mcs: Callable[[], Awaitable[bool]],
    *,
    cluster: str,
    exports_via: ExportsVia,
    cilium_namespace: str,
    lease_namespace: str | None,
    leading: Callable[[], bool],
    allowed_keys: Sequence[str],
    hold_period: float,
    workers: int,
    dry_run: bool,
) -> Feature:
    allow_list, book = AllowList(allowed_keys), AddressBook()
    budgets = Budgets(allow_list)
    sources = Sources(caches, cluster, peers, local, policies, budgets)
    allocator = Allocator(caches, book, range_names, hold_period)
    gate = Gate(sources, cilium_runs_mcs)
    publishers = Publishers(caches, exports_via, cilium_namespace, lease_namespace)
    shapes = Shapes(caches, sources, publishers)
    carriers = Carriers(
        caches,
        sources,
        imports,
        gate,
        publishers,
        shapes,
        has_imported,
        workers=workers,
        dry_run=dry_run,
    )
    mover = Mover(caches, imports, shapes, carriers)
    writer = ImportWriter(caches, book, allocator, shapes, mover, cluster, allow_list)
    importer = ImportController(
        caches,
        peers,
        local,
        policies,
        sources,
        budgets,
        book,
        allocator,
        writer,
        gate,
        publishers,
        shapes,
        carriers,
        mover,
        workers=workers,
        dry_run=dry_run,
    )
    findings = ImportFindings(
        peers, local, policies, sources, gate, importer, carriers, mover, allow_list, book
    )

    vanished = VanishedImports(peers, sources)

    def by_condition(type_: str) -> dict[tuple[str, ...], float]:
        ours = filter(is_marked, sources.imported.objects.values()) if leading() else ()
        found = (c for each in ours for c in each.status.conditions if c.type == type_)
        return {**Counter[tuple[str, ...]]((condition.reason,) for condition in found)}

    def conflicts() -> dict[tuple[str, ...], float]:
        return {
            (*name, each): 1 for name, reasons in importer.conflicts.items() for each in reasons
        }

    def troubled() -> dict[Name, list[str]]:
        found = dict(importer.conflicts)
        for name, obstacle in importer.obstacles.items():
            found[name] = [*found.get(name, ()), obstacle.reason]
        return found

    def waiting() -> dict[tuple[str, ...], float]:
        by_peer = budgets.waiting.items()
        found = ((peer, each.limit) for peer, excesses in by_peer for each in excesses.values())
        return {**Counter[tuple[str, ...]](found)}

    return Feature(
        name="mcs",
        controllers=[importer.controller, carriers.controller],
        tasks={"mcs-gate": gate.run, "mcs-publishers": publishers.run},
        collectors=[
            Labelled(
                "mcs_imports",
                "ServiceImports, by the reason of their Ready condition.",
                ("reason",),
                partial(by_condition, "Ready"),
            ),
            Labelled(
                "mcs_clusterset_ips",
                "ServiceImports, by the reason of their ClusterSetIP condition.",
                ("reason",),
                partial(by_condition, ADDRESS_CONDITION),
            ),
            Labelled("mcs_conflict", "Always 1.", ("namespace", "service", "reason"), conflicts),
            Labelled(
                "mcs_waiting_exports",
                "A peer's exports that wait for room in one of its budgets.",
                ("target_cluster", "reason"),
                waiting,
            ),
            gauge("mcs_conflicts", "Names whose exports disagree.", importer.conflicts.__len__),
            gauge(
                "mcs_standing_aside",
                "1 while Cilium's own MCS is on.",
                lambda: bool(gate.cilium_is_on),
            ),
        ],
        problems=lambda: (
            *problems(budgets, policies, importer),
            *publishing_problems(sources, mover),
            *vanished.findings(),
        ),
        exporter_is_live=lambda: publishers.exporter_state,
        troubled_imports=troubled,
        import_findings=findings.of,
        permissions=[
            *_PERMISSIONS,
            Permission("coordination.k8s.io", "leases", ("get",), EXPORTER_LEASE, lease_namespace),
        ],
        when_off="nothing is imported through Multi-Cluster Services",
        api=OptionalApi(
            SERVICE_IMPORTS,
            "the ServiceImport CRD is not installed",
            "install the chart with mcs.enabled=true, or apply the CRDs:"
            "\n  clustermesh-sync crds --mcs | kubectl apply --server-side -f -",
        ),
        leftovers=partial(leftovers, caches.client, cilium_runs_mcs),
    )
