"""Puts the clusters' explanations of one service together, from each exporter to each importer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.no_answer import NoAnswerError
from daemon.fleet.causes import listed
from daemon.fleet.clusters import daemon_of
from daemon.fleet.model import Journey, Leg

# The verdicts of a cluster that does not use the service.
_ABSENT = ("NoLocalService", "NoSuchImport", "NoNamespace", "ServiceNotGlobal")
# Notes that come first when nothing is wrong.
_WORTH_A_LOOK = ("FailedOver", "LastCluster", "TargetPortDiffers")
# The steps that endpoints take, in order. Any other comes after these.
_ORDER = ("apiserver", "role", "export", "connected", "pods", "record", "import")


def journey_of(
    namespace: str, name: str, results: Mapping[str, pb.ExplainServiceResponse | NoAnswerError]
) -> Journey:
    """The journey, given each context's answer to ExplainService."""
    errors = {c: each for c, each in results.items() if isinstance(each, NoAnswerError)}
    answers = {c: each for c, each in results.items() if not isinstance(each, NoAnswerError)}
    first = {daemon_of(each.replica): c for c, each in reversed(answers.items())}
    answers = {c: each for c, each in answers.items() if c in first.values()}
    users = [each for each in answers.values() if each.verdict.reason not in _ABSENT]
    absent = [a.replica.cluster_name for a in answers.values() if a.verdict.reason in _ABSENT]
    imported = next((each.import_name for each in users if each.import_name), "")
    title = f"{namespace}/{imported} (import)" if imported else f"{namespace}/{name}"
    exporters = {
        step.cluster for answer in users for step in answer.steps if _shows_an_export(step)
    }
    legs = sorted(
        (leg for answer in users for leg in _legs(answer) if leg.exporter in exporters),
        key=lambda leg: leg.exporter,
    )
    candidates = [(_cause(a), a.replica.cluster_name) for a in users or answers.values()]
    if wrong := [each for each in candidates if each[0].level >= pb.LEVEL_WARNING]:
        verdict, found_in = min(wrong, key=lambda each: _rank(each[0]))
    elif silent := [(c, e) for c, e in errors.items() if not e.reason.is_absence]:
        context, error = silent[0]
        detail = f"{context} cannot be asked: {error}"
        verdict, found_in = pb.Step(level=pb.LEVEL_ERROR, reason=error.reason, detail=detail), ""
    elif noted := [(s, a) for a in users for s in a.steps if s.reason in _WORTH_A_LOOK]:
        verdict, found_in = noted[0][0], noted[0][1].replica.cluster_name
    else:
        verdict, found_in = _summary(users, sorted(exporters)), ""
    return Journey(title, verdict, found_in, legs, answers, absent, errors)


def _cause(answer: pb.ExplainServiceResponse) -> pb.Step:
    """The answer's verdict, or the conflict that has made its own export fail."""
    conflicts = (step for step in answer.steps if step.reason.endswith("Conflict"))
    failed = (answer.verdict.topic, answer.verdict.reason) == ("export", "Failed")
    return next(conflicts, answer.verdict) if failed else answer.verdict


def _shows_an_export(step: pb.Step) -> bool:
    """Whether the step's cluster publishes the service, or may do so but cannot be read."""
    publishes = step.topic == "record" and step.reason not in ("NoRecord", "NotExported")
    notable = step.topic in ("export", "slices") or step.level >= pb.LEVEL_WARNING
    return bool(step.cluster) and (publishes or notable)


def _legs(answer: pb.ExplainServiceResponse) -> Iterator[Leg]:
    by_source: defaultdict[str, list[pb.Step]] = defaultdict(list)
    for step in answer.steps:
        by_source[step.cluster].append(step)
    for source, steps in by_source.items():
        wrong = [step for step in steps if step.level >= pb.LEVEL_WARNING]
        telling = (
            [step for step in steps if step.reason and step.topic in ("record", "policy", "tier")]
            or [step for step in steps if step.topic == "slices"]
            or steps[-1:]
        )
        verdict = min(wrong, key=_rank) if wrong else telling[0]
        yield Leg(source, answer.replica.cluster_name, verdict, steps)


def _rank(step: pb.Step) -> tuple[int, int]:
    return -step.level, _ORDER.index(step.topic) if step.topic in _ORDER else len(_ORDER)


def _summary(users: Sequence[pb.ExplainServiceResponse], exporters: Sequence[str]) -> pb.Step:
    if not users:
        return pb.Step(level=pb.LEVEL_ERROR, reason="NoAnswer", detail="no cluster has answered")
    importers = listed([each.replica.cluster_name for each in users])
    way = f"from {listed(exporters)} to" if exporters else "in"
    return pb.Step(level=pb.LEVEL_OK, reason="Synced", detail=f"nothing is wrong {way} {importers}")
