"""The metrics of the listener, and of the exporter's own etcd."""

from collections.abc import Callable

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from clustermesh.listener.stats import Stats
from daemon.features.member.compaction import Compactor
from daemon.runtime.metrics import Labelled, gauge


def collectors(stats: Stats, compactor: Compactor, serving: Callable[[], bool]) -> list[Collector]:
    return [
        gauge("listener_serving", "1 while the listener admits peers.", serving),
        Labelled(
            "listener_connections",
            "Open connections from each peer.",
            ("target_cluster",),
            lambda: {(peer,): count for peer, count in stats.connections.items()},
        ),
        Labelled(
            "listener_refusals",
            "Connections and calls that the listener refused.",
            ("reason",),
            lambda: {(reason.value,): count for reason, count in stats.refusals.items()},
            CounterMetricFamily,
        ),
        gauge(
            "etcd_database_bytes",
            "The size of this exporter's own etcd, as of the last compaction period.",
            lambda: compactor.database_bytes,
        ),
        Labelled(
            "etcd_compactions",
            "Times that this exporter discarded its etcd's history.",
            (),
            lambda: {(): compactor.compactions},
            CounterMetricFamily,
        ),
    ]
