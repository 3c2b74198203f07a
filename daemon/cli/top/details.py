"""The pages that Enter opens. Each is drawn again as the fleet changes."""

from collections.abc import Iterable, Iterator

from daemon.cli.ask.findings import is_wrong
from daemon.cli.ask.fleet_explain import headline, sections_of
from daemon.cli.output import age
from daemon.cli.top.lines import BOLD, DIM, Line, column, fix_lines, line, mark, rule, wrapped
from daemon.cli.top.links import etcd_state, pods_state
from daemon.cli.top.lists import problem_rows
from daemon.cli.top.page import ClusterKey, LinkKey, ProblemKey, View
from daemon.debug.v1 import debug_pb2 as pb
from daemon.fleet.model import Cell, Journey, Problem, ServiceKey
from daemon.runtime.findings import counted

_WIDEST_NAME = 24


def service_lines(view: View, key: ServiceKey, journey: Journey | None) -> Iterator[Line]:
    """The first thing wrong, what each cluster's clients get, and the way from each exporter."""
    yield rule(str(key), "", view.width)
    if journey is None:
        yield line(("Asking each cluster…", DIM))
    else:
        verdict = journey.verdict
        lead = line(mark(verdict.level), (f"{verdict.reason}:", BOLD), " ")
        yield from wrapped(lead, headline(journey), view.width, len(lead[0].text))
        yield from fix_lines(verdict.fix, view.width)
    cells = next((row.cells for row in view.fleet.services if row.key == key), {})
    clusters = [each for each in view.fleet.importers if each.context in cells]
    if clusters:
        yield from ([], rule("Ready endpoints", "", view.width))
        yield from _table({view.label(c.name): _sources(cells[c.context]) for c in clusters}, view)
    if journey is not None:
        yield from _journey_lines(journey, view)


def _sources(cell: Cell) -> str:
    sources = (
        f"{each.cluster} {each.ready_endpoints}" + (f" ({each.state})" if each.state else "")
        for each in cell.state.sources
    )
    return ", ".join((str(cell.ready), *cell.marks)) + f": {', '.join(sources) or 'no source'}"


def _journey_lines(journey: Journey, view: View) -> Iterator[Line]:
    shown = {journey.verdict.fix}
    asked = {each.context for each in view.fleet.importers}
    for title, steps in sections_of(journey, [c for c in journey.errors if c in asked]):
        yield from ([], rule(title[0].upper() + title[1:], "", view.width))
        width = min(_WIDEST_NAME, max(len(name) for name, _ in steps))
        for name, step in steps:
            reason = f"{step.reason}: " if is_wrong(step) else ""
            lead = line(mark(step.level), f"{column(name, width)}  ")
            yield from wrapped(lead, reason + step.detail, view.width)
            if is_wrong(step) and step.fix not in shown:
                shown.add(step.fix)
                yield from fix_lines(step.fix, view.width)


def find_problem(view: View, key: ProblemKey) -> Problem | None:
    """The problem, even if another of the services that it affects has become its example."""
    alike = [p for p in view.fleet.problems if (p.reason, p.cluster) == (key.reason, key.cluster)]
    same = [each for each in alike if each.service == key.service]
    wider = [each for each in alike if each.services != 1 or key.service is None]
    return next(iter(same + wider), None)


def problem_lines(view: View, key: ProblemKey) -> Iterator[Line]:
    yield rule(" ".join(filter(None, (key.cluster, key.reason))), "", view.width)
    if (problem := find_problem(view, key)) is None:
        yield line(mark(pb.LEVEL_OK), "This is no longer reported.")
        return
    yield from wrapped(line(mark(problem.severity)), problem.message, view.width)
    yield []
    yield from fix_lines(problem.fix, view.width)


def cluster_lines(view: View, key: ClusterKey) -> Iterator[Line]:
    yield rule(view.label(key.name), "", view.width)
    cluster = next((each for each in view.fleet.clusters if each.name == key.name), None)
    facts = {"Daemon": str(cluster.presence) if cluster else "no longer known"}
    if cluster and cluster.answer:
        facts["Asked at"] = cluster.context
        if (seconds := cluster.age(view.now)) is not None:
            facts["Last heard"] = f"{age(seconds)} ago"
    if cluster and (status := cluster.status):
        role = pb.Role.Name(status.replica.role).removeprefix("ROLE_").lower().replace("_", " ")
        sync = status.sync
        facts["Replica"] = f"{role} {status.replica.identity}"
        facts["Sync"] = (
            f"{counted(sync.slices, 'slice')}, {sync.queue_depth} queued, "
            f"{sync.failing_pairs} failing"
        )
    yield from _table(facts, view)
    about = (p for p in view.fleet.problems if key.name in (p.cluster, *p.seen_by))
    yield from _with_fixes(about, view)


def link_lines(view: View, key: LinkKey) -> Iterator[Line]:
    yield rule(f"From {view.label(key.reader)} to {key.peer}", "", view.width)
    if (link := view.fleet.links.get(key)) is None:
        yield line("This link is no longer known.")
        return
    facts = {"etcd": etcd_state(link).text, "Pods": pods_state(link).text}
    if peer := link.reported:
        for name, step in (("etcd", peer.problem), ("Pods", peer.pod_network.problem)):
            facts[name] += f": {step.detail}" if step.detail else ""
        facts["Endpoint"] = peer.endpoint or "none"
        facts["Records"] = (
            f"{counted(peer.services, 'service')}, {counted(peer.backends, 'backend')}"
        )
        if peer.failures:
            facts["Failures"] = f"{peer.failures}; the last: {peer.last_error}"
    else:
        facts["Source"] = f"the member record of {key.reader}"
    yield from _table(facts, view)
    about = (
        each for each in view.fleet.problems if each.cluster in key and key.reader in each.seen_by
    )
    yield from _with_fixes(about, view)


def _table(facts: dict[str, str], view: View) -> Iterator[Line]:
    width = min(_WIDEST_NAME, max(map(len, facts)))
    for name, text in facts.items():
        yield from wrapped(line(f"{column(name, width)}  "), text, view.width)


def _with_fixes(problems: Iterable[Problem], view: View) -> Iterator[Line]:
    for problem in problems:
        yield []
        yield from (text for _, text in problem_rows(problem, view.width))
        yield from fix_lines(problem.fix, view.width)
