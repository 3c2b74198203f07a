"""Metrics of the slices and their writes. Each sync updates the totals, so a scrape is cheap."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache

from prometheus_client.core import UnknownMetricFamily
from prometheus_client.registry import Collector

from clustermesh.formats.records import Drop
from daemon.features.slices.controller import SliceController, SyncOutcome
from daemon.imports.decision import Action, Decision
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.local.services import LocalServices
from daemon.runtime.metrics import Labelled, gauge, histogram
from kube.reconciler import Verb
from kube.reconciler.endpoints import HintMode, hint_mode

_SIZES = [2**power for power in range(1, 16)]
_SLICES = (0, 1, 2, 5, 10, 25, 50, 100, 500)
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 10, 30, 60, 300)
_BY_REASON = ("target_cluster", "reason")

_Counts = tuple[tuple[tuple[str, ...], int], ...]  # a count for each set of label values


class SliceMetrics:
    """The slices feature's Prometheus collectors, updated after each sync."""

    def __init__(self, local: LocalServices, imports: Imports, slices: SliceController) -> None:
        self._local = local
        self._imports = imports
        self._slices = slices
        self._changes: dict[tuple[str, ...], int] = {(verb,): 0 for verb in Verb}
        self._syncs: dict[tuple[str, ...], int] = {(r,): 0 for r in ("success", "stale", "error")}
        sizes, drops, warnings = self._sizes, self._drops, self._warnings = _Sum(), _Sum(), _Sum()
        self._added = histogram("endpoints_added_per_sync", "Endpoints a sync added.", _SIZES)
        self._removed = histogram("endpoints_removed_per_sync", "Endpoints a sync removed.", _SIZES)
        written = histogram(
            "endpointslices_changed_per_sync", "Slices written.", _SLICES, "topology"
        )
        self._written = {True: written.labels("Auto"), False: written.labels("Disabled")}
        self._delay = histogram(
            "change_to_write_seconds", "From a remote change to its last write.", _SECONDS
        )
        controller, cached = slices.controller, imports.slice_cache.objects
        self.collectors: list[Collector] = [
            *(self._added, self._removed, written, self._delay),
            gauge("endpoints_desired", "Endpoints to import.", lambda: sizes.totals["endpoints",]),
            gauge(
                "desired_endpoint_slices", "Full slices needed.", lambda: sizes.totals["slices",]
            ),
            gauge("num_endpoint_slices", "Imported slices that exist.", lambda: len(cached)),
            gauge(
                "queue_depth", "Pairs waiting, in work or backing off.", lambda: controller.depth
            ),
            gauge("failing_pairs", "Pairs whose last sync failed.", lambda: len(controller.errors)),
            gauge("second_writer_truces", "Pairs left unrepaired.", slices.second_writers.paused),
            Labelled("dropped_backends", "Backends left out.", _BY_REASON, drops.totals.copy),
            Labelled("backend_warnings", "Backends that clash.", _BY_REASON, warnings.totals.copy),
            _untyped("endpoint_slice_changes", "Slices written.", "operation", self._changes),
            _untyped("endpoint_slice_syncs", "Syncs of a pair.", "result", self._syncs),
        ]
        slices.listeners.append(self._observe)
        slices.stop_listeners.extend((sizes.clear, drops.clear, warnings.clear))

    def _observe(self, outcome: SyncOutcome) -> None:
        pair, decision, error = outcome.pair, outcome.decision, outcome.error
        if error or decision:
            self._syncs["success" if not error else "stale" if error.outdated else "error",] += 1
        added = removed = 0
        for write in outcome.writes:
            self._changes[write.verb,] += 1
            added += len(write.added)
            removed += len(write.removed)
        self._added.observe(added)
        self._removed.observe(removed)
        service = self._local.services.objects.get(pair.name)
        auto = service is not None and hint_mode(service) is HintMode.AUTO
        self._written[auto].observe(len(outcome.writes))
        if outcome.delay is not None:
            self._delay.observe(outcome.delay)
        if decision:
            self._drops.set(pair, _tally(pair.cluster, decision.drops))
            self._warnings.set(pair, _tally(pair.cluster, decision.warnings))
            self._sizes.set(pair, self._desired(outcome, decision))

    def _desired(self, outcome: SyncOutcome, decision: Decision) -> _Counts:
        """How many endpoints the pair should have, and how many full slices those need."""
        if decision.action is Action.REMOVE:
            return ()
        if outcome.error or self._slices.dry_run:
            return _size((len(decision.backends),), self._slices.per_slice)
        # After a successful sync the slices hold what is desired, and are quicker to count.
        groups: defaultdict[Hashable, int] = defaultdict(int)
        for each in self._imports.slices[outcome.pair]:
            groups[each.address_type, each.ports] += len(each.endpoints)
        return _size(tuple(groups.values()), self._slices.per_slice)


def _untyped(name: str, help_text: str, label: str, counts: dict[tuple[str, ...], int]) -> Labelled:
    """A counter with Cilium's name. It is untyped, or the library would add `_total` to it."""
    return Labelled(name, help_text, (label,), counts.copy, UnknownMetricFamily)


@lru_cache(maxsize=1024)  # so that pairs of one size share one tuple
def _size(groups: tuple[int, ...], per_slice: int) -> _Counts:
    slices = sum(max(1, -(-count // per_slice)) for count in groups)
    return (("endpoints",), sum(groups)), (("slices",), slices)


def _tally(cluster: str, drops: Sequence[Drop]) -> _Counts:
    return tuple(Counter((cluster, drop.reason) for drop in drops).items()) if drops else ()


class _Sum:
    """Sums the counts that each pair last reported, by label values. Zero totals are omitted."""

    def __init__(self) -> None:
        self.totals: Counter[tuple[str, ...]] = Counter()
        self._pairs: dict[Pair, _Counts] = {}

    def set(self, pair: Pair, new: _Counts) -> None:
        old = self._pairs.pop(pair, ())
        if new:
            self._pairs[pair] = new
        if old != new:
            self.totals.subtract(dict(old))
            self.totals += Counter(dict(new))

    def clear(self) -> None:
        self.totals.clear()
        self._pairs.clear()
