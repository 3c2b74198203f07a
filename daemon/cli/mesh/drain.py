"""`drain` and `undrain` in the named cluster's own context, which all its joined peers follow."""

from daemon.admin.mesh import drain
from daemon.admin.mesh.drain import Answer
from daemon.cli.fixes import Access, pasteable
from daemon.cli.options.steer import SteerOptions
from daemon.cli.output import WRONG, print_aside, print_line, print_names
from daemon.cli.prompts import warn
from daemon.local.mesh.peer import DrainStatus, Identity
from daemon.runtime.findings import counted, some
from kube.api.client import Client


async def declare(
    prefix: str, client: Client, identity: Identity, options: SteerOptions, drained: bool
) -> int:
    """Declares or ends the drain, prints each cluster's answer, and returns the exit status."""
    name = options.cluster
    found = await drain.answers(client, identity)  # this also checks our right to read them
    if not drained and not drain.has_declared(identity):
        print_line(f"{prefix}{name} has not drained itself.")
        return 0
    if options.dry_run:
        _show_plan(prefix, identity, found, drained)
        return 0
    written = await drain.declare(client, identity, drained, options.reason)
    print_line(f"{prefix}{name} has {'drained itself' if drained else 'ended its own drain'}.")
    found = await drain.wait_for_answers(
        client, written, options.timeout, lambda cause: print_aside(f"{prefix}Waiting: {cause}")
    )
    for each in found:
        if each.report:
            _show_report(prefix, each.cluster, name, each.report)
    if all(each.cluster != name for each in found):
        warn(f"{prefix}{name} has no Peer of its own name, so its own slices were not waited for")
    missing = [each for each in found if not each.report]
    for each in missing:
        why = each.obstacle or f"it has not answered within {options.timeout:g}s"
        print_aside(f"Error: {prefix}{each.cluster} has not confirmed it: {why}.")
    if missing:
        _show_advice(options, missing, drained)
    return WRONG if missing else 0


def _show_report(prefix: str, importer: str, name: str, report: DrainStatus) -> None:
    if not report.drained:
        print_line(f"{prefix}{importer} no longer follows that drain.")
    elif count := report.spared_services:
        spared = f"{counted(count, 'Service')} with no other ready endpoint"
        print_line(f"{prefix}{importer} has drained {name}, but spared {spared}:")
        print_names(report.spared, count)
    else:
        print_line(f"{prefix}{importer} has drained {name}.")


def _show_advice(options: SteerOptions, missing: list[Answer], drained: bool) -> None:
    name = options.cluster
    print_aside("The change stays, and each cluster follows it as soon as it can.")
    if drained and (others := [each.cluster for each in missing if each.cluster != name]):
        contexts = " --context ".join(others)
        fix = (
            f"To drain {name} in those clusters now, give their own contexts:\n"
            f"  clustermesh-sync drain {name} --context {contexts}"
        )
    else:
        contexts = " --context ".join(each.cluster for each in missing)
        fix = f"To see what holds them up:\n  clustermesh-sync status --context {contexts}"
    given = options.context or ()
    known = {name: given[0]} if len(given) == 1 else {context: context for context in given}
    for line in pasteable(fix, Access(None, options.kubeconfig, known)).splitlines():
        print_aside(line)


def _show_plan(prefix: str, identity: Identity, found: list[Answer], drained: bool) -> None:
    name = identity.data.name
    before = "has drained itself" if drain.is_drained(identity) else "has not drained itself"
    peers = [each.cluster for each in found if each.cluster != name and not each.obstacle]
    followers = some([*peers, f"{name}'s own imports"], 20)
    change = "drain it" if drained else "end that drain"
    print_line(f"{prefix}{name} {before}. These would {change}: {followers}. This was a dry run.")
    for each in found:
        if each.obstacle:
            warn(f"{prefix}{each.cluster} would not confirm it: {each.obstacle}")
    if drained and peers:
        print_line(f"{prefix}To see what a peer would spare, add that peer's --context.")
