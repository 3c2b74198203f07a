"""The exporter's own metrics."""

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from clustermesh.publish.stats import Stats
from daemon.runtime.metrics import Labelled, gauge


def collectors(stats: Stats) -> list[Collector]:
    return [
        gauge("export_leader", "1 while we hold the lock in etcd.", lambda: stats.holds_lock),
        gauge("export_etcd_reachable", "1 while etcd answers.", lambda: stats.reachable),
        gauge("export_services", "Services that we publish.", lambda: stats.services),
        gauge("export_keys", "Records, markers and config that we publish.", lambda: stats.keys),
        gauge(
            "export_records_too_large",
            "Records whose current value etcd refuses for its size.",
            lambda: len(stats.too_large),
        ),
        gauge(
            "export_last_heartbeat_timestamp_seconds",
            "Unix time of our last heartbeat under the lock, or 0.",
            lambda: stats.heartbeat_at,
        ),
        Labelled(
            "export_writes",
            "Keys written to etcd, without heartbeats.",
            ("operation",),
            lambda: {(operation,): count for operation, count in stats.writes.items()},
            CounterMetricFamily,
        ),
        Labelled(
            "export_errors",
            "Failures to reach or to write etcd.",
            (),
            lambda: {(): stats.errors},
            CounterMetricFamily,
        ),
    ]
