"""The `explain` command: prints each check, and then the verdict and its fix."""

from collections import defaultdict
from collections.abc import Sequence

from daemon.cli.ask.findings import is_wrong, mark, paint
from daemon.cli.ask.session import ask_one, complete_fixes, own_access
from daemon.cli.options.ask import ExplainOptions
from daemon.cli.output import WRONG, Format, print_data, print_fix, print_line, print_wrapped
from daemon.debug.v1 import debug_pb2 as pb
from daemon.fleet.data import as_data
from daemon.runtime.findings import some


def show(options: ExplainOptions) -> int:
    request = pb.ExplainServiceRequest(**options.selected())
    timeout = options.call_timeout
    answer = ask_one(options, lambda stub: stub.ExplainService(request, timeout=timeout))
    complete_fixes([answer.verdict, *answer.steps], own_access(options, answer.replica))
    if options.output is Format.TABLE:
        name = f"{answer.import_name} (import)" if answer.import_name else request.name
        _print(f"{request.namespace}/{name}", answer)
    else:
        print_data(as_data(answer), options.output)
    return WRONG if is_wrong(answer.verdict) else 0


def _print(service: str, answer: pb.ExplainServiceResponse) -> None:
    verdict = answer.verdict
    by_cluster: defaultdict[str, list[pb.Step]] = defaultdict(list)
    for step in answer.steps:
        by_cluster[step.cluster].append(step)
    _print_section(f"{service} in {answer.replica.cluster_name}", by_cluster.pop("", []), verdict)
    silent = [cluster for cluster, steps in by_cluster.items() if _has_nothing(steps)]
    for cluster, steps in by_cluster.items():
        if cluster not in silent or len(by_cluster) == 1:
            own = " (this cluster)" if cluster == answer.replica.cluster_name else ""
            _print_section(f"from {cluster}{own}", steps, verdict)
    if silent and len(by_cluster) > 1:
        print_wrapped([], f"not published by {some(silent, 10)}")
        print_line()
    where = f"{verdict.cluster}: " if verdict.cluster and verdict.topic != "record" else ""
    print_wrapped([paint(f"{verdict.reason}: ", verdict)], where + verdict.detail)
    print_fix(verdict.fix)


def _has_nothing(steps: Sequence[pb.Step]) -> bool:
    notable = any(is_wrong(step) or step.topic == "export" for step in steps)
    return steps[-1].reason in ("NoRecord", "NotExported") and not notable


def _print_section(title: str, steps: Sequence[pb.Step], verdict: pb.Step) -> None:
    print_line(title)
    width = max(9, *(len(step.topic) for step in steps)) + 2
    for step in steps:
        print_wrapped(["  ", mark(step), step.topic.ljust(width)], step.detail)
        if step.fix != verdict.fix and (is_wrong(step) or step.reason != "NoRecord"):
            print_fix(step.fix, indent=8 + width)
    print_line()
