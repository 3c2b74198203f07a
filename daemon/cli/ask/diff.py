"""The `diff` command."""

from collections.abc import Sequence

from daemon.cli.ask.findings import print_finding
from daemon.cli.ask.names import order_of, title_of
from daemon.cli.ask.session import ask_one, complete_fixes, mention_role, own_access
from daemon.cli.options.ask import FilterOptions
from daemon.cli.output import CANNOT_TELL, WRONG, Format, Painted, print_data, print_line
from daemon.debug.client import Stub
from daemon.debug.v1 import debug_pb2 as pb
from daemon.fleet.data import as_data
from daemon.runtime.findings import counted, some

_MOST_LINES = 20
_STATUSES = {pb.DIFF_RESULT_EQUAL: 0, pb.DIFF_RESULT_DIFFERENT: WRONG}


def show(options: FilterOptions) -> int:
    request = pb.DiffRequest(filter=pb.Filter(**options.selected()))

    async def read(stub: Stub) -> list[pb.DiffResponse]:
        return [each async for each in stub.Diff(request, timeout=options.call_timeout)]

    *items, last = ask_one(options, read)
    differences = [item.difference for item in items if item.HasField("difference")]
    differences.sort(key=lambda each: (each.namespace, each.name, each.cluster))
    unknowns = [item.unknown for item in items if item.HasField("unknown")]
    causes = [*(each.cause for each in differences), *(each.cause for each in unknowns)]
    complete_fixes(causes, own_access(options, last.summary.replica))
    if options.output is Format.TABLE:
        _print(last.summary, differences, unknowns)
    else:
        lists = {"differences": [*map(as_data, differences)], "unknowns": [*map(as_data, unknowns)]}
        print_data(as_data(last.summary) | lists, options.output)
    return _STATUSES.get(last.summary.result, CANNOT_TELL)


def _print(
    summary: pb.DiffSummary, differences: Sequence[pb.Difference], unknowns: Sequence[pb.Unknown]
) -> None:
    mention_role(summary.replica)
    for difference in sorted(differences, key=order_of):
        _print_difference(difference)
    for unknown in unknowns:
        subject = f"{title_of(unknown)} from" if unknown.namespace else ""
        print_finding(unknown.cause, subject)
    if unknowns:
        print_line()
    pairs = counted(summary.compared_pairs, "pair") + " of Service and cluster"
    if differences:
        print_line(Painted("Different: ", "red"), f"{len(differences)} of {pairs}")
    elif unknowns:
        print_line(Painted("Cannot tell: ", "yellow"), "no difference in what could be compared")
    elif summary.compared_pairs:
        print_line(Painted("Equal: ", "green"), pairs)
    else:
        print_line("Nothing to compare: no selected Service imports a remote record")
    if summary.left_out_backends:
        count = counted(summary.left_out_backends, "backend")
        print_line(f"Left out on purpose: {count}; `services` and `explain` say which and why")
    if summary.cached_clusters:
        print_line(f"Compared with KVStoreMesh's cache only: {some(summary.cached_clusters)}")


def _print_difference(difference: pb.Difference) -> None:
    cause = difference.cause
    print_line(f"{title_of(difference)} from {difference.cluster}")
    kinds = (
        ("+", difference.missing, "missing here", "green"),
        ("-", difference.extra, "should be gone", "red"),
        ("~", difference.changed, "outdated here", "yellow"),
    )
    for sign, addresses, meaning, colour in kinds:
        for address in addresses[:_MOST_LINES]:
            print_line("  ", Painted(f"{sign} {address:<15}", colour), f"  {meaning}")
        if len(addresses) > _MOST_LINES:
            print_line(f"  {sign} and {len(addresses) - _MOST_LINES} more; -o json lists all")
    if not any(addresses for _, addresses, _, _ in kinds):
        print_line("  ~ the same endpoints, but the slices' labels, owner or number differ")
    print_line(f"  {cause.reason}: {cause.detail}")
    print_line()
