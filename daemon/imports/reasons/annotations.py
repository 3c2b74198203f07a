"""Findings about steering and Cilium annotations that are invalid or misspelt."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches

from clustermesh.formats.validate import escaped
from daemon.imports import rules
from daemon.imports.peers import Peers
from daemon.local import annotations
from daemon.runtime.findings import Finding, some, warning
from kube.types import Object, Service

_Checks = Mapping[str, tuple[Callable[[str], object], str]]  # a parser, and what a bad value does

_FLAG = annotations.parse_flag, "it counts as false"
_CILIUM_CHECKS: _Checks = {
    annotations.GLOBAL: _FLAG,
    annotations.SHARED: _FLAG,
    annotations.SYNC_SLICES: _FLAG,
    annotations.IP_FAMILIES: (annotations.parse_families, "it is ignored"),
    annotations.AFFINITY: (rules.parse_affinity, "it has no effect"),
}
_ON_SERVICES: _Checks = {
    **_CILIUM_CHECKS,
    **{alias: _CILIUM_CHECKS[key] for key, alias in annotations.ALIASES.items()},
    **{key: (parse, "it has no effect") for key, parse in rules.PARSERS.items()},
}
_ON_NAMESPACES: _Checks = {annotations.GLOBAL_NAMESPACE: _FLAG}
# For the annotations that name clusters.
_EXAMPLES = {rules.FAILOVER: "local > west, north > *", rules.SHARE: "north=10%"}


def annotation_findings(obj: Object, peers: Peers, cluster_name: str) -> Iterator[Finding]:
    """The problems in the annotations of a Service or a Namespace."""
    is_service = isinstance(obj, Service)
    checks = _ON_SERVICES if is_service else _ON_NAMESPACES
    for key, value in obj.metadata.annotations.items():
        if key in checks:
            yield from _invalid(key, value, *checks[key])
        elif (
            is_service and key != annotations.IMPORT and key.lower().startswith("clustermesh-sync.")
        ):
            yield from _misspelt(key)
        if is_service and key in _EXAMPLES:
            yield from _unknown_clusters(key, value, {*peers.views, cluster_name})


def _invalid(
    key: str, value: str, parse: Callable[[str], object], effect: str
) -> Iterator[Finding]:
    try:
        parse(value)
    except ValueError as error:
        message = f'{key}: "{escaped(value)}" is not understood, because {error}; {effect}'
        example = f', as in "{_EXAMPLES[key]}"' if key in _EXAMPLES else ""
        yield warning("annotations", "InvalidAnnotation", message, f"Correct the value{example}.")


def _misspelt(key: str) -> Iterator[Finding]:
    for meant in get_close_matches(key.lower(), [*rules.PARSERS, annotations.IMPORT], 1, 0.9):
        message = f"{key} is not an annotation that we know, so it is ignored"
        yield warning("annotations", "UnknownAnnotation", message, f"Did you mean {meant}?")


def _unknown_clusters(key: str, value: str, clusters: set[str]) -> Iterator[Finding]:
    known = {*clusters, rules.LOCAL_NAME, rules.OTHERS}
    with suppress(ValueError):
        if key == rules.SHARE:
            named = [name for name, _ in rules.parse_shares(value)]
        else:
            named = [name for tier in rules.parse_order(value) for name in tier]
        if unknown := [name for name in named if name not in known]:
            message = f'{key}: "{escaped(value)}" names {some(unknown)}, which is not a peer'
            fix = "Use the names that this shows:\n  clustermesh-sync status"
            yield warning("annotations", "UnknownCluster", message, fix)
