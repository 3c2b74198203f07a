"""Builds metrics from values that are read when Prometheus asks."""

from collections.abc import Mapping
from typing import TypeVar

from prometheus_client import Metric

PREFIX = "clustermesh_sync_"

Key = TypeVar("Key", bound=tuple[str, ...])  # the values of the labels


def gauge(name: str, help_text: str, value: float) -> Metric:
    return labelled(name, help_text, (), {(): value})


def labelled(
    name: str,
    help_text: str,
    labels: tuple[str, ...],
    values: Mapping[Key, float],
    kind: str = "gauge",
) -> Metric:
    family = Metric(PREFIX + name, help_text, kind)
    sample = family.name + ("_total" if kind == "counter" else "")
    for key, value in values.items():
        family.add_sample(sample, dict(zip(labels, key, strict=True)), value)
    return family
