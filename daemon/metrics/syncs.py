"""Metrics of the slices and their writes. Totals move with each sync, so a scrape walks nothing."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from prometheus_client import Histogram, Metric

from daemon.core import Core
from daemon.metrics.families import PREFIX, gauge, labelled
from daemon.sync.controller import Outcome
from daemon.sync.decision import Action
from daemon.sync.pairs import Pair
from kube.reconciler import Verb
from kube.reconciler.endpoints import HintMode, hint_mode

_Size = tuple[int, int]  # endpoints, and the fewest slices that would hold them
_NOTHING: _Size = (0, 0)
_SIZES = [2**power for power in range(1, 16)]
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 10, 30, 60, 300)

_added = Histogram(f"{PREFIX}endpoints_added_per_sync", "Endpoints a sync added.", buckets=_SIZES)
_removed = Histogram(
    f"{PREFIX}endpoints_removed_per_sync", "Endpoints a sync removed.", buckets=_SIZES
)
_changed = Histogram(
    f"{PREFIX}endpointslices_changed_per_sync",
    "Slices a sync wrote.",
    ["topology"],
    buckets=(0, 1, 2, 5, 10, 25, 50, 100, 500),
)
_changed_with_auto, _changed_without = _changed.labels("Auto"), _changed.labels("Disabled")
_delay = Histogram(
    f"{PREFIX}change_to_write_seconds",
    "From receiving a remote change to the apiserver accepting its last write.",
    buckets=_SECONDS,
)


class SyncMetrics:
    def __init__(self, core: Core) -> None:
        self._local = core.local
        self._dry_run = core.options.dry_run
        self._per_slice = core.options.clustermesh_endpoints_per_slice
        self._changes = dict.fromkeys(Verb, 0)
        self._results = dict.fromkeys(("success", "stale", "error"), 0)
        self._sizes: dict[Pair, _Size] = {}
        self._endpoints = self._slices = 0
        self._drops = _Tally()
        self._warnings = _Tally()

    def observe(self, outcome: Outcome) -> None:
        pair, decision, error = outcome.pair, outcome.decision, outcome.error
        if error:
            self._results["stale" if error.outdated else "error"] += 1
        elif decision:
            self._results["success"] += 1
        self._count_writes(outcome)
        if decision is None:
            return
        self._drops.set(pair, [drop.reason for drop in decision.drops])
        self._warnings.set(pair, [drop.reason for drop in decision.warnings])
        if decision.action is Action.REMOVE:
            self._resize(pair, _NOTHING)
        elif error or self._dry_run:
            self._resize(pair, _size((len(decision.backends),), self._per_slice))
        else:
            self._resize(pair, self._written_size(pair))

    async def forget_after_term(self) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            self._sizes.clear()
            self._endpoints = self._slices = 0
            self._drops, self._warnings = _Tally(), _Tally()

    def collect(self) -> Iterator[Metric]:
        yield gauge("endpoints_desired", "Remote endpoints that should exist.", self._endpoints)
        yield gauge("num_endpoint_slices", "Slices that exist.", len(self._local.slices.objects))
        yield gauge("desired_endpoint_slices", "Slices needed if all were full.", self._slices)
        # Declared as counters, these two would gain a `_total` that Cilium's do not have.
        for name, help_text, label, counts in (
            ("changes", "Counts the slices written.", "operation", self._changes),
            ("syncs", "Counts the syncs of a Service and cluster.", "result", self._results),
        ):
            values = {(str(key),): count for key, count in counts.items()}
            yield labelled(f"endpoint_slice_{name}", help_text, (label,), values, "unknown")
        for name, help_text, tally in (
            ("dropped_backends", "Backends left out, whole or in part.", self._drops),
            ("backend_warnings", "Backends that are written despite a clash.", self._warnings),
        ):
            yield labelled(name, help_text, ("target_cluster", "reason"), tally.totals)

    def _count_writes(self, outcome: Outcome) -> None:
        added = removed = 0
        for write in outcome.writes:
            self._changes[write.verb] += 1
            added += len(write.added)
            removed += len(write.removed)
        _added.observe(added)
        _removed.observe(removed)
        service = self._local.services.objects.get(outcome.pair.name)
        auto = service is not None and hint_mode(service) is HintMode.AUTO
        (_changed_with_auto if auto else _changed_without).observe(len(outcome.writes))
        if outcome.delay is not None:
            _delay.observe(outcome.delay)

    def _written_size(self, pair: Pair) -> _Size:
        """Slices that were just brought in line hold what is desired, and are few to count."""
        groups: dict[object, int] = {}
        for slice_ in self._local.slices.group(pair):
            kind = slice_.address_type, slice_.ports
            groups[kind] = groups.get(kind, 0) + len(slice_.endpoints)
        return _size(tuple(groups.values()), self._per_slice)

    def _resize(self, pair: Pair, size: _Size) -> None:
        old = self._sizes.pop(pair, _NOTHING)
        if size != _NOTHING:
            self._sizes[pair] = size
        self._endpoints += size[0] - old[0]
        self._slices += size[1] - old[1]


@lru_cache(maxsize=1024)  # so that pairs of one size share one tuple
def _size(groups: tuple[int, ...], per_slice: int) -> _Size:
    return sum(groups), sum(max(1, -(-count // per_slice)) for count in groups)


class _Tally:
    """Totals by cluster and reason of what each pair last reported."""

    def __init__(self) -> None:
        self.totals: Counter[tuple[str, ...]] = Counter()
        self._pairs: dict[Pair, Counter[tuple[str, ...]]] = {}

    def set(self, pair: Pair, reasons: list[str]) -> None:
        if old := self._pairs.pop(pair, None):
            self.totals.subtract(old)
            for key in old:
                if not self.totals[key]:
                    del self.totals[key]
        if reasons:
            new = self._pairs[pair] = Counter((pair.cluster, reason) for reason in reasons)
            self.totals.update(new)
