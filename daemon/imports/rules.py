"""Reads a Service's steering annotations: failover tiers, shares, and qualified hostnames."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from clustermesh.formats.records import MAX_CLUSTERS
from clustermesh.formats.validate import escaped, is_cluster_name
from daemon.local import annotations
from kube.mcs import import_of
from kube.types import EndpointSlice, Service

FAILOVER = "clustermesh-sync.dev/failover"
MIN_READY = "clustermesh-sync.dev/failover-min-ready"
QUALIFY_HOSTNAMES = "clustermesh-sync.dev/qualify-hostnames"
SHARE = "clustermesh-sync.dev/share"

LOCAL_NAME, OTHERS = "local", "*"
_MOST_READY = 1_000_000

Order = tuple[tuple[str, ...], ...]  # the names in each tier, the preferred tier first
Shares = tuple[tuple[str, int], ...]  # the names in order, each with its percentage


class Rules(NamedTuple):
    """A Service's parsed steering annotations.

    Tiers are used in `order` until they have `min_ready` ready endpoints together.
    """

    order: Order = ()
    min_ready: int = 1
    qualify_hostnames: bool = False
    shares: Shares = ()

    @property
    def steer(self) -> bool:
        """Whether the rules can make reserves."""
        return bool(self.order or self.shares)

    def tier_of(self, *names: str) -> int | None:
        """The tier of the cluster that has one of these names; None if it is in none."""
        tiers = _tiers(self.order)
        return next((tiers[name] for name in (*names, OTHERS) if name in tiers), None)

    @property
    def text(self) -> str:
        return " > ".join(", ".join(tier) for tier in self.order)

    def as_annotations(self) -> dict[str, str | None]:
        """The annotations that record these rules on a slice. None removes an annotation."""
        return {
            FAILOVER: self.text or None,
            MIN_READY: str(self.min_ready) if self.min_ready > 1 else None,
            QUALIFY_HOSTNAMES: "true" if self.qualify_hostnames else None,
            SHARE: ", ".join(f"{name}={percent}%" for name, percent in self.shares) or None,
        }


NO_RULES = Rules()
_AFFINITIES: dict[str, Order] = {
    "local": ((LOCAL_NAME,), (OTHERS,)),
    "remote": ((OTHERS,), (LOCAL_NAME,)),
    "none": (),
}


@lru_cache(maxsize=256)
def _tiers(order: Order) -> dict[str, int]:
    return {name: tier for tier, names in enumerate(order or ((OTHERS,),)) for name in names}


def parse_order(text: str) -> Order:
    """Parses a failover order such as `local > west, north > *`. Raises ValueError."""
    if text.count(">") + text.count(",") > MAX_CLUSTERS:
        raise ValueError(f"it names more than the {MAX_CLUSTERS} clusters that a mesh can have")
    order = tuple(tuple(map(str.strip, tier.split(","))) for tier in text.lower().split(">"))
    names = [name for tier in order for name in tier]
    for name in names:
        if not name:
            raise ValueError("a cluster's name is missing")
        if name != OTHERS and not is_cluster_name(name):
            raise ValueError(f'"{escaped(name)}" is not a cluster name')
        if names.count(name) > 1:
            raise ValueError(f"{name} is there twice")
    return order


def with_last_tier(text: str) -> str:
    """The failover order with `> *` added if it has no `*`, so that it excludes no cluster."""
    with suppress(ValueError):
        if not any(OTHERS in tier for tier in parse_order(text)):
            return f"{text.strip()} > {OTHERS}"
    return text


def parse_min_ready(text: str) -> int:
    with suppress(ValueError):
        if 1 <= (number := int(text)) <= _MOST_READY:
            return number
    raise ValueError(f"it is not a whole number from 1 to {_MOST_READY:,}")


def parse_shares(text: str) -> Shares:
    """Parses shares such as `north=10%, local=50%`. Empty text gives none. Raises ValueError."""
    shares: dict[str, int] = {}
    for entry in filter(None, map(str.strip, re.split(r"[,;\n]", text.lower()))):
        name, equals, percent = map(str.strip, entry.partition("="))
        if not (name and equals):
            raise ValueError(f'"{escaped(entry)}" is not of the form CLUSTER=PERCENT')
        if not is_cluster_name(name):
            raise ValueError(f'"{escaped(name)}" is not a cluster name')
        if name in shares:
            raise ValueError(f"{name} is there twice")
        shares[name] = parse_percent(percent)
        if sum(shares.values()) > 100:
            raise ValueError("the shares add up to more than 100%")
    return tuple(sorted(shares.items()))


def parse_percent(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,3})\s*%?", text)) or int(match[1]) > 100:
        raise ValueError(f'"{escaped(text)}" is not a whole percentage from 1 to 100')
    if not int(match[1]):
        raise ValueError("a share is at least 1% (for none, drain the cluster)")
    return int(match[1])


def parse_affinity(text: str) -> Order:
    if (order := _AFFINITIES.get(text.strip().lower() or "none")) is None:
        raise ValueError("it is not local, remote or none")
    return order


# In the order of the fields of `Rules`.
PARSERS: dict[str, Callable[[str], Any]] = {
    FAILOVER: parse_order,
    MIN_READY: parse_min_ready,
    QUALIFY_HOSTNAMES: annotations.parse_flag,
    SHARE: parse_shares,
}


def rules_of(service: Service, last_good: Callable[[], Rules], *, use_affinity: bool) -> Rules:
    """The Service's rules. An annotation that is invalid keeps its value from `last_good`.

    With `use_affinity`, Cilium's affinity annotation gives the order if the Service has no other.
    """
    given = service.metadata.annotations
    parsers = PARSERS
    if use_affinity and FAILOVER not in given:
        affinity = annotations.value_of(service, annotations.AFFINITY) or "none"
        given, parsers = given | {FAILOVER: affinity}, parsers | {FAILOVER: parse_affinity}
    elif _has_order_from_ciliums_import(service):
        given = given | {FAILOVER: with_last_tier(given[FAILOVER])}
    if given.keys().isdisjoint(PARSERS):
        return NO_RULES
    return _read(given, parsers, last_good())


def _has_order_from_ciliums_import(service: Service) -> bool:
    """Whether Cilium's operator copied the failover order to this Service from some export."""
    meta = service.metadata
    copied = FAILOVER in meta.managed_fields.annotations and FAILOVER in meta.annotations
    return copied and annotations.MANAGED not in meta.annotations and bool(import_of(service))


def recorded_rules(slices: Iterable[EndpointSlice]) -> Rules:
    """The rules under which the latest of these slices was written."""
    latest = max(slices, key=lambda each: int(each.metadata.resource_version), default=None)
    return _read(latest.metadata.annotations, PARSERS, NO_RULES) if latest else NO_RULES


def _read(
    given: Mapping[str, str], parsers: Mapping[str, Callable[[str], Any]], last_good: Rules
) -> Rules:
    values: list[Any] = []
    for (key, parse), default, kept in zip(parsers.items(), NO_RULES, last_good, strict=True):
        try:
            values.append(parse(given[key]) if key in given else default)
        except ValueError:
            values.append(kept)
    return Rules(*values)
