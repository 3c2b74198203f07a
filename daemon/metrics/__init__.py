"""Prometheus metrics and the Kubernetes probes."""

from functools import partial

from prometheus_client import REGISTRY, disable_created_metrics

from daemon.core import Core
from daemon.metrics.http import serve
from daemon.metrics.peers import PeerMetrics
from daemon.metrics.process import ProcessMetrics
from daemon.metrics.syncs import SyncMetrics


def attach(core: Core) -> None:
    if not core.options.http_address:
        return
    disable_created_metrics()  # type: ignore[no-untyped-call]
    syncs = SyncMetrics(core)
    for collector in (ProcessMetrics(core), PeerMetrics(core.mesh), syncs):
        REGISTRY.register(collector)
    core.sync.listeners.append(syncs.observe)
    core.parts.while_leading["metrics"] = syncs.forget_after_term
    core.parts.outermost["http"] = partial(serve, core)
