"""Runs a set of features as one process, with its probes and standard metrics."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial

from prometheus_client import REGISTRY
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from daemon.runtime import garbage
from daemon.runtime.caches import Caches
from daemon.runtime.feature import Feature
from daemon.runtime.metrics import Labelled, gauge
from daemon.runtime.serving import http
from daemon.runtime.supervisor import Supervisor


async def run(
    features: Sequence[Feature],
    supervisor: Supervisor,
    caches: Caches,
    http_address: str,
    resync_period: float,
) -> None:
    """Runs the caches, the features and the HTTP server under the supervisor, until cancelled."""
    for cache in caches:
        supervisor.tasks[cache.name] = cache.run
    supervisor.tasks["garbage"] = garbage.collect_periodically
    supervisor.prerequisites += [cache.synced for cache in caches.required]
    for feature in features:
        supervisor.tasks |= feature.tasks
        supervisor.leader_tasks |= feature.leader_tasks
        for controller in feature.controllers:
            tasks = supervisor.leader_tasks if controller.leader_only else supervisor.tasks
            tasks[controller.name] = partial(controller.run, resync_period)
    if http_address:
        for collector in _collectors(features, supervisor, caches):
            REGISTRY.register(collector)
        why_unready = partial(_why_unready, features, supervisor, caches)
        supervisor.servers["http"] = partial(http.serve, http_address, why_unready)
    await supervisor.run()


def _why_unready(features: Sequence[Feature], supervisor: Supervisor, caches: Caches) -> list[str]:
    if supervisor.ready:
        return [f"not ready: {cause}" for feature in features for cause in feature.why_unready()]
    if all(cache.synced.is_set() for cache in caches.required):
        return ["not ready: a port cannot be opened; the log says which, and why"]
    errors = (
        f"{cache.resource.plural}: {cache.error}" for cache in caches.required if cache.failing
    )
    return ["not ready: the local cluster has not been listed", *errors]


def _collectors(
    features: Sequence[Feature], supervisor: Supervisor, caches: Caches
) -> Iterator[Collector]:
    for feature in features:
        yield from feature.collectors
    yield supervisor.restarts
    yield gauge("ready", "1 once the local cluster has been listed.", lambda: supervisor.ready)
    yield gauge("asyncio_tasks", "Tasks that have not ended.", lambda: len(asyncio.all_tasks()))
    yield Labelled(
        "apiserver_watch_failing",
        "1 while a kind cannot be listed or watched.",
        ("resource",),
        lambda: {(cache.resource.plural,): cache.failing for cache in caches.essential()},
    )
    controllers = [each for feature in features for each in feature.controllers]
    yield Labelled(
        "controller_queue_depth",
        "Keys that are waiting, in work or backing off.",
        ("controller",),
        lambda: {(each.name,): each.depth for each in controllers},
    )
    yield Labelled(
        "controller_failing_keys",
        "Keys whose last reconcile failed.",
        ("controller",),
        lambda: {(each.name,): len(each.errors) for each in controllers},
    )
    yield Labelled(
        "controller_reconciles",
        "Reconciles of one key.",
        ("controller", "result"),
        lambda: {(c.name, result): n for c in controllers for result, n in c.results.items()},
        CounterMetricFamily,
    )
