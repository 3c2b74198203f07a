"""Metrics of the daemon as a whole."""

import asyncio
from collections.abc import Iterator

from prometheus_client import Metric

from daemon.core import Core
from daemon.explain.replica import is_failing
from daemon.metrics.families import gauge, labelled


class ProcessMetrics:
    def __init__(self, core: Core) -> None:
        self._core = core

    def collect(self) -> Iterator[Metric]:
        parts, local, sync = self._core.parts, self._core.local, self._core.sync
        writes = parts.leading() and not self._core.options.dry_run
        yield gauge("leader", "1 while this replica leads; 0 on a standby or a dry run.", writes)
        yield gauge("ready", "1 once the local cluster has been listed.", parts.ready)
        yield gauge(
            "lease_failing",
            "1 while the Lease cannot be read or written.",
            bool(parts.elector and parts.elector.error),
        )
        yield labelled(
            "apiserver_watch_failing",
            "1 while a kind cannot be listed or watched.",
            ("resource",),
            {(each.resource.plural,): is_failing(each) for each in local.informers},
        )
        yield gauge("queue_depth", "Pairs waiting, in work or backing off.", len(sync.queue or ()))
        yield gauge("failing_pairs", "Pairs whose last sync failed.", len(sync.errors))
        yield gauge(
            "second_writer_truces",
            "Pairs left unrepaired because something else keeps rewriting their slices.",
            sync.rivalry.truces(),
        )
        yield gauge("asyncio_tasks", "Tasks that have not ended.", len(asyncio.all_tasks()))
        # A series that first appears at 1 shows no increase, so each starts at 0.
        names = {*parts.outermost, *parts.always, *parts.while_leading, *parts.restarts}
        yield labelled(
            "part_restarts",
            "Times that a part of the daemon failed and was started again.",
            ("part",),
            {
                (name,): parts.restarts[name]
                for name in sorted(names | {"election", "link", "peer"})
            },
            "counter",
        )
