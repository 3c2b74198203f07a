"""Chooses where doctor's checks run, runs them for every cluster at once, and prints the result."""

import asyncio

from daemon.cli.doctor.here import examine_here
from daemon.cli.doctor.report import ContextReport, print_one, print_several, report_of
from daemon.cli.fixes import access_of
from daemon.cli.options.ask import FleetFlags
from daemon.cli.options.doctor import DoctorCommand
from daemon.cli.options.flags import fail
from daemon.cli.output import WRONG
from daemon.diagnostics.doctor.examination import Examination


def examine_and_print(options: DoctorCommand) -> int:
    """Runs the checks, prints the report, and returns the exit status."""
    if clusters := options.clusters():
        return _examine_clusters(options, clusters)
    # Only the variable can have set a context here, and the flag's parser splits that at spaces.
    found = asyncio.run(examine_here(options, " ".join(options.context or ()) or None))
    print_one(report_of(found, access_of(options.command_line, None)), options.output)
    return 0 if found.healthy else WRONG


def _examine_clusters(options: DoctorCommand, clusters: FleetFlags) -> int:
    from daemon.cli.ask.session import access_among, mention_skipped
    from daemon.cli.doctor.there import examine_there
    from daemon.debug.client import ask_each

    if options.etcd_config and clusters.asks_several:
        fail("--etcd-config belongs to one cluster: give one --context")
    targets = clusters.targets()
    results = asyncio.run(ask_each(targets, lambda target: examine_there(options, target)))
    pairs = list(zip(targets, results, strict=True))
    examined = [(target, found) for target, found in pairs if isinstance(found, Examination)]
    skipped = [target.name for target, found in pairs if not isinstance(found, Examination)]
    mention_skipped(skipped, none_left=not examined)

    names = {target.name: found.cluster for target, found in examined}
    reports = []
    for target, found in examined:
        access = access_among(clusters, target.name, names)
        reports.append(ContextReport(target.name, found.cluster, report_of(found, access)))
    if clusters.asks_several:
        print_several(reports, options.output)
    else:
        print_one(reports[0].report, options.output)
    return 0 if all(each.report.healthy for each in reports) else WRONG
