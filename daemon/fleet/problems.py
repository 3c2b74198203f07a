"""Ranks what is wrong in the fleet.

1. Find the causes: dead daemons and exporters, one-way peerings, broken links, and drains. A link
   that an earlier cause explains is not reported again.
2. Add what each daemon reports of itself.
3. Count the services that a cause affects under that cause, and add the other services' problems.
4. Sort by severity. Within one severity the order above stays, so causes come first.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from daemon.debug.v1 import debug_pb2 as pb
from daemon.fleet import causes
from daemon.fleet.causes import Cause, listed
from daemon.fleet.model import Cluster, Fleet, Link, Presence, Problem, ServiceKey
from daemon.fleet.services import NO_ENDPOINTS, SYMPTOMS, Trouble, Troubles
from daemon.runtime.findings import Severity, counted

# More services than this with the same problem share one line.
_MOST_APART = 3
# Warnings that can hold for good in a healthy fleet, so they must not hide the others.
_LASTING = {"TargetPortDiffers": 1, "PodsNeverAnswered": 2}

_Services = Mapping[ServiceKey, pb.Step]


def problems_of(
    clusters: Sequence[Cluster], links: Iterable[Link], troubles: Troubles
) -> list[Problem]:
    links = list(links)
    names = {each.context: each.name for each in clusters if each.answer}
    silent = list(causes.silent_daemons(clusters))
    faults, deliberate = _faults(clusters, links), list(causes.drains(clusters, links))
    explained, unexplained = _explain([*faults, *deliberate], troubles, names)
    ranked = [
        *(each for each in silent if each.reason == "DaemonDown"),
        *explained[: len(faults)],
        *_reported(clusters, faults),
        *(each for each in silent if each.reason != "DaemonDown"),
        *_of_services(unexplained, names),
        *explained[len(faults) :],
        *_older_releases(clusters),
    ]
    return sorted(ranked, key=lambda each: (-each.severity, _LASTING.get(each.reason, 0)))


def as_awaited(fleet: Fleet) -> Fleet:
    """The fleet as `status --wait` judges it: only the asked clusters and their links can fail it.

    A service may be scaled to zero on purpose, and no wait would end that.
    """
    links = [link for link in fleet.links.values() if link.reported]
    awaited = {each.reason for each in problems_of(fleet.clusters, links, {}) if each.fails}
    problems = [replace(p, fails=p.fails and p.reason in awaited) for p in fleet.problems]
    return replace(fleet, problems=problems)


def _faults(clusters: Sequence[Cluster], links: Sequence[Link]) -> list[Cause]:
    used = [link for link in links if link.mode != "Blocked"]
    broken = [link for link in used if link.etcd != "ready"]
    one_way = list(causes.one_way_peerings(clusters, used))
    exporters = list(causes.dead_exporters(clusters, _without(used, one_way)))
    etcd = causes.etcd_faults(_without(broken, [*one_way, *exporters]))
    return [*exporters, *one_way, *etcd, *causes.pod_faults(used)]


def _without(links: Sequence[Link], explained: Sequence[Cause]) -> list[Link]:
    ends = {(link.reader, link.peer) for cause in explained for link in cause.links}
    return [link for link in links if (link.reader, link.peer) not in ends]


def _reported(clusters: Sequence[Cluster], faults: Sequence[Cause]) -> Iterator[Problem]:
    """What the daemons find wrong. Several that say the same of one peer give one problem."""
    unpublished = {f.problem.cluster for f in faults if f.problem.reason == "ExporterDown"}
    found: defaultdict[tuple[str, str], list[tuple[str, pb.Step]]] = defaultdict(list)
    for cluster in clusters:
        for step in cluster.status.findings if cluster.status else ():
            about = step.cluster or cluster.name
            is_symptom = step.topic.startswith("export") and about in unpublished
            if step.level >= pb.LEVEL_WARNING and not is_symptom:
                found[step.reason, about].append((cluster.name, step))
    for (reason, about), reports in found.items():
        (reader, step), readers = reports[0], tuple(dict.fromkeys(name for name, _ in reports))
        where = about if readers == (about,) else f"{about}, seen from {listed(readers)}"
        message = f"{where}: {step.detail}"
        yield Problem(Severity(step.level), reason, about, message, step.fix, reader, readers)


def _explain(
    found: Sequence[Cause], troubles: Troubles, names: Mapping[str, str]
) -> tuple[list[Problem], Troubles]:
    """Returns each cause's problem with the services that it affects, and the other troubles."""
    problems = [cause.problem for cause in found]
    cause_of: dict[tuple[str, str], int] = {}
    for index, cause in enumerate(found):
        for link in cause.links:
            cause_of.setdefault((link.reader, link.peer), index)
    effects: defaultdict[int, dict[Trouble, _Services]] = defaultdict(dict)
    unexplained = {}
    for trouble, services in troubles.items():
        ends = ((names.get(context, context), trouble.source) for context in trouble.contexts)
        first = min((cause_of[each] for each in ends if each in cause_of), default=None)
        if first is not None and _can_cause(problems[first], trouble):
            effects[first][trouble] = services
        else:
            unexplained[trouble] = services
    for index, effect in effects.items():
        problems[index] = _with_effect(problems[index], effect)
    return problems, unexplained


def _can_cause(problem: Problem, trouble: Trouble) -> bool:
    if trouble.no_endpoint and problem.reason == "Drained":  # a drain spares the last endpoints
        return False
    return trouble.reason in (*SYMPTOMS, "CacheExpired")


def _with_effect(problem: Problem, effect: Troubles) -> Problem:
    empty = [services for trouble, services in effect.items() if trouble.no_endpoint]
    count, example = sum(map(len, effect.values())), min(map(min, empty or effect.values()))
    message = (
        f"{problem.message}; it affects {example if count == 1 else counted(count, 'service')}"
    )
    if empty:
        without = sum(map(len, empty))
        message += ", which has no endpoint" if count == 1 else f", {without} with no endpoint"
        problem = replace(problem, severity=Severity.ERROR, fails=True)
    return replace(problem, message=message, service=example, services=count)


def _of_services(troubles: Troubles, names: Mapping[str, str]) -> Iterator[Problem]:
    def order(trouble: Trouble) -> tuple[object, ...]:
        return not trouble.no_endpoint, trouble.reason in SYMPTOMS, trouble

    for trouble in sorted(troubles, key=order):
        services = troubles[trouble]
        # A second context for the same daemon has no name, and the first one says the same.
        importers = tuple(names[context] for context in trouble.contexts if context in names)
        if not importers:
            continue
        if len(services) > _MOST_APART:
            key = min(services)
            yield _of_service(trouble, key, services[key], importers, len(services))
        else:
            for key in sorted(services):
                yield _of_service(trouble, key, services[key], importers, 1)


def _of_service(
    trouble: Trouble, key: ServiceKey, step: pb.Step, importers: tuple[str, ...], count: int
) -> Problem:
    subject = str(key) + (f" and {count - 1} more" if count > 1 else "")
    message = f"{subject}: {step.detail} (seen in {listed(importers)})"
    if trouble.no_endpoint and trouble.reason != NO_ENDPOINTS:
        message = f"{subject}: no endpoint in {listed(importers)}: {step.detail}"
    return Problem(
        Severity(step.level),
        step.reason,
        step.cluster or (importers[0] if len(importers) == 1 else ""),
        message,
        step.fix,
        importers[0],
        importers,
        key,
        count,
        fails=step.level == pb.LEVEL_ERROR or step.reason == "PortConflict",
    )


def _older_releases(clusters: Sequence[Cluster]) -> Iterator[Problem]:
    for name in (each.name for each in clusters if each.presence is Presence.OLDER_RELEASE):
        message = f"the daemon of {name} is an older release, so its services are not shown"
        yield Problem(Severity.NOTE, "OlderRelease", name, message, "Upgrade it.", fails=False)
