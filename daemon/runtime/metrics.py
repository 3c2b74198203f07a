"""Builds Prometheus metrics with our prefix. List one in `Feature.collectors` to export it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    UnknownMetricFamily,
)

PREFIX = "clustermesh_sync_"


def counter(name: str, help_text: str, *labels: str) -> Counter:
    return Counter(PREFIX + name, help_text, labels, registry=None)


def histogram(name: str, help_text: str, buckets: Sequence[float], *labels: str) -> Histogram:
    return Histogram(PREFIX + name, help_text, labels, buckets=buckets, registry=None)


def gauge(name: str, help_text: str, read: Callable[[], float]) -> Gauge:
    """A gauge that is read when Prometheus asks."""
    metric = Gauge(PREFIX + name, help_text, registry=None)
    metric.set_function(read)
    return metric


@dataclass(frozen=True)
class Labelled:
    """A metric with labels, read at each scrape. `read` maps label values to a number."""

    name: str
    help_text: str
    labels: tuple[str, ...]
    read: Callable[[], Mapping[tuple[str, ...], float]]
    family: type[GaugeMetricFamily | CounterMetricFamily | UnknownMetricFamily] = GaugeMetricFamily

    def collect(self) -> Iterator[Metric]:
        family = self.family(PREFIX + self.name, self.help_text, labels=self.labels)
        for values, value in self.read().items():
            family.add_metric(values, value)
        yield family
