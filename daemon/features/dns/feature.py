"""Builds the DNS server's feature, with its metrics."""

from prometheus_client.core import CounterMetricFamily

from daemon.features.dns.responder import Responder
from daemon.features.dns.server import Server
from daemon.features.dns.zone import Zone
from daemon.runtime.caches import Caches
from daemon.runtime.feature import WATCH, Feature, Permission
from daemon.runtime.metrics import Labelled, gauge
from daemon.runtime.supervisor import Supervisor
from kube import mcs
from kube.types import ENDPOINT_SLICES


def feature(caches: Caches, supervisor: Supervisor, address: str) -> Feature:
    # A missing CRD or permission does not prove that a name is gone, so neither is optional.
    imports = caches.get(mcs.SERVICE_IMPORTS, required=True)
    slices = caches.get(ENDPOINT_SLICES, mcs.IMPORT_NAME_LABEL, required=True)
    zone = Zone(imports, slices)
    responder = Responder(zone, lambda: imports.synced.is_set() and slices.synced.is_set())
    server = Server(address, responder.respond)
    supervisor.prerequisites.append(server.listening)

    def queries() -> dict[tuple[str, ...], float]:
        counts = responder.counts.items()
        return {("tcp" if tcp else "udp", result): count for (tcp, result), count in counts}

    return Feature(
        name="dns",
        tasks={"dns": server.run},
        collectors=[
            Labelled(
                "dns_queries",
                "DNS packets, by the reply's code.",
                ("protocol", "result"),
                queries,
                CounterMetricFamily,
            ),
            Labelled(
                "dns_work",
                "Names indexed after a change, and records rendered for an answer.",
                ("step",),
                lambda: {("index",): zone.names_indexed, ("render",): responder.records_rendered},
                CounterMetricFamily,
            ),
            gauge("dns_imports", "ServiceImports in the zone.", lambda: len(imports.objects)),
            gauge("dns_cache_bytes", "The size of the cached answers.", lambda: responder.size),
            gauge("dns_tcp_connections", "Open connections.", lambda: len(server.connections)),
        ],
        permissions=[
            Permission(mcs.GROUP, "serviceimports", WATCH),
            Permission("discovery.k8s.io", "endpointslices", WATCH),
        ],
    )
