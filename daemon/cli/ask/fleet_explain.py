"""`explain` for several clusters: the first thing wrong, and then each exporter and importer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from daemon.cli.ask.findings import is_wrong, mark, paint
from daemon.cli.ask.session import access_among, complete_fixes, mention_skipped, run
from daemon.cli.options.ask import ClientFlags, ExplainOptions
from daemon.cli.output import (
    NO_ANSWER,
    WRONG,
    Format,
    print_data,
    print_fix,
    print_line,
    print_wrapped,
)
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.no_answer import Silence
from daemon.fleet.causes import listed
from daemon.fleet.data import journey_data
from daemon.fleet.follow import explain
from daemon.fleet.model import Journey

_Line = tuple[str, pb.Step]  # an importer, and what it says


def show(options: ExplainOptions) -> int:
    request, targets = pb.ExplainServiceRequest(**options.selected()), options.targets()
    journey = run(explain(targets, request))
    optional = {each.name for each in targets if each.optional}
    reasons = {context: error.reason for context, error in journey.errors.items()}
    skipped = [c for c in reasons if c in optional and reasons[c] is Silence.NOT_INSTALLED]
    mention_skipped(skipped, none_left=len(skipped) == len(targets))
    silent = [c for c in reasons if c not in skipped and reasons[c] is not Silence.EXPORTER_ONLY]
    complete_journey(journey, options)
    if options.output is Format.TABLE:
        _print_journey(journey, silent)
    else:
        print_data(journey_data(journey), options.output)
    if silent or not journey.answers:
        return NO_ANSWER
    return WRONG if is_wrong(journey.verdict) else 0


def complete_journey(journey: Journey, options: ClientFlags) -> None:
    """Makes the commands in the journey's fixes work when pasted. Call it once on a journey."""
    names = {context: each.replica.cluster_name for context, each in journey.answers.items()}
    for context, answer in journey.answers.items():
        complete_fixes([answer.verdict, *answer.steps], access_among(options, context, names))


def headline(journey: Journey) -> str:
    """The verdict's detail, after the service and the clusters that it is about."""
    source = f" from {journey.verdict.cluster}" if journey.verdict.cluster else ""
    where = f"{source} in {journey.found_in}" if journey.found_in else ""
    return f"{journey.title}{where}: {journey.verdict.detail}"


def sections_of(journey: Journey, silent: Iterable[str]) -> list[tuple[str, list[_Line]]]:
    """The title and lines of each exporter, and then those of the clusters themselves."""
    sections: defaultdict[str, list[_Line]] = defaultdict(list)
    for leg in journey.legs:
        sections[f"from {leg.exporter}"].append((f"to {leg.importer}", leg.verdict))
    sections["in each cluster"] = [*_totals(journey), *_silences(journey, silent)]
    return [(title, lines) for title, lines in sections.items() if lines]


def _print_journey(journey: Journey, silent: Iterable[str]) -> None:
    verdict = journey.verdict
    print_wrapped([paint(f"{verdict.reason}: ", verdict)], headline(journey))
    print_fix(verdict.fix)
    shown = {verdict.fix}
    for title, lines in sections_of(journey, silent):
        _print_section(title, lines, shown)


def _totals(journey: Journey) -> Iterator[_Line]:
    """What each cluster finds wrong apart from its sources, or else its verdict."""
    for answer in journey.answers.values():
        name = answer.replica.cluster_name
        if name not in journey.absent:
            own = [step for step in answer.steps if is_wrong(step) and not step.cluster]
            if own or not is_wrong(answer.verdict):
                yield from ((name, step) for step in own or [answer.verdict])
            else:
                detail = f"see from {answer.verdict.cluster}" if answer.verdict.cluster else ""
                step = pb.Step(level=answer.verdict.level, reason=answer.verdict.reason)
                step.detail = detail or answer.verdict.detail
                yield name, step
    if journey.absent:
        detail = f"not used in {listed(journey.absent)}"
        yield "others", pb.Step(level=pb.LEVEL_NOTE, detail=detail)


def _silences(journey: Journey, silent: Iterable[str]) -> Iterator[_Line]:
    for context in silent:
        error = journey.errors[context]
        yield context, pb.Step(level=pb.LEVEL_ERROR, reason=error.reason, detail=str(error))


def _print_section(title: str, lines: list[_Line], shown: set[str]) -> None:
    """Prints the lines, with each fix that has not been `shown`."""
    print_line()
    print_line(title)
    width = max(len(name) for name, _ in lines) + 2
    for name, step in lines:
        reason = f"{step.reason}: " if is_wrong(step) else ""
        print_wrapped(["  ", mark(step), name.ljust(width)], reason + step.detail)
        if is_wrong(step) and step.fix not in shown:
            shown.add(step.fix)
            print_fix(step.fix, indent=8 + width)
