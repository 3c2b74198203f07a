"""`services` for several clusters, or with --problems: a row for each service."""

from collections.abc import Sequence

from daemon.cli.ask.findings import paint, print_problems
from daemon.cli.ask.session import mention_role, mention_skipped, run, with_fixes
from daemon.cli.options.ask import ServicesOptions
from daemon.cli.options.flags import fail
from daemon.cli.output import (
    NO_ANSWER,
    WRONG,
    Format,
    Painted,
    print_aside,
    print_data,
    print_line,
    print_table,
)
from daemon.debug.v1 import debug_pb2 as pb
from daemon.fleet.data import services_data
from daemon.fleet.follow import Follower
from daemon.fleet.model import Cluster, Fleet, Mark, ServiceRow
from daemon.runtime.findings import counted, safe, some

_MOST_PROBLEMS = 10


def show(options: ServicesOptions) -> int:
    selected = pb.Filter(**options.selected())
    fleet = with_fixes(run(Follower(options.targets()).once()), options)
    mention_skipped(fleet.skipped, none_left=not fleet.clusters)
    unknown = [each for each in fleet.importers if not (each.answer and each.answer.listed)]
    if unknown and not options.asks_several:
        fail(safe(_why_unknown(unknown[0])))
    names = [each.name for each in fleet.clusters]
    if selected.cluster and selected.cluster not in names and not unknown:
        fail(safe(f"there is no cluster {selected.cluster}; the clusters are: {some(names, 10)}"))
    matching = [row for row in fleet.services if _matches(row, selected)]
    rows = [row for row in matching if row.has_problem or not options.problems]
    if options.output is not Format.TABLE:
        print_data(services_data(fleet, rows), options.output)
    elif rows:
        print_services(fleet, rows)
    elif matching:
        print_aside(f"No problem in {counted(len(matching), 'service')}.")
    elif not unknown:
        print_aside("No services found. `clustermesh-sync status` shows what is connected.")
    for cluster in fleet.importers:
        if cluster in unknown:
            print_aside(f"Error: {cluster.context}: {_why_unknown(cluster)}")
        elif cluster.status and not options.asks_several:
            mention_role(cluster.status.replica)
    if unknown:
        return NO_ANSWER
    return WRONG if (options.problems and rows) or (selected.name and not matching) else 0


def _why_unknown(cluster: Cluster) -> str:
    if cluster.answer and cluster.answer.error:
        return str(cluster.answer.error)
    if cluster.answer and cluster.answer.older_release:
        return (
            "the daemon is an older release, which cannot sum up its services. Upgrade it, or ask "
            "it alone and without --problems."
        )
    return "the daemon has not listed its cluster yet; `clustermesh-sync status` says why"


def _matches(row: ServiceRow, selected: pb.Filter) -> bool:
    key = row.key
    if selected.namespace not in ("", key.namespace) or selected.name not in ("", key.name):
        return False
    if selected.kind and (key.kind == "import") != (selected.kind == pb.KIND_IMPORT):
        return False
    sources = (source.cluster for cell in row.cells.values() for source in cell.state.sources)
    return not selected.cluster or selected.cluster in sources


def print_services(fleet: Fleet, rows: Sequence[ServiceRow]) -> None:
    """Prints the table, and then the problems that lie behind it."""
    columns = fleet.importers
    print_table(
        ("NAMESPACE", "NAME", "KIND", *(each.name for each in columns), "PROBLEM"),
        ((*row.key, *(_cell(row, each) for each in columns), _problem(row)) for row in rows),
    )
    keys = {row.key for row in rows}
    if problems := [each for each in fleet.problems if each.service in keys]:
        print_line()
    print_problems(problems, limit=_MOST_PROBLEMS, rest="`explain` gives each service's")


def _cell(row: ServiceRow, cluster: Cluster) -> str:
    if (cell := row.cells.get(cluster.context)) is None:
        return "-" if cluster.answer and cluster.answer.listed else "?"
    if not cell.marks:
        return str(cell)
    first = cell.marks[0]
    colour = "red" if first is Mark.NO_ENDPOINT else "yellow" if first.is_problem else "blue"
    return Painted(str(cell), colour)


def _problem(row: ServiceRow) -> str:
    if (step := row.problem) is None:
        return ""
    return paint(step.reason + (f" ({step.cluster})" if step.cluster else ""), step)
