"""The `cleanup` command, and `cleanup --withdraw`."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

from daemon import app
from daemon.admin import cleanup
from daemon.cli.fixes import Access, pasteable
from daemon.cli.options.cleanup import CleanupOptions
from daemon.cli.options.export import read_etcd_config
from daemon.cli.options.flags import fail, users_kubeconfig
from daemon.cli.output import WRONG, print_aside, print_line, print_table
from daemon.cli.prompts import confirm, warn
from daemon.cli.settings import installed_daemon, settings_from
from daemon.diagnostics.installation import Installation
from daemon.features.export.withdrawal import REFUSED, Withdrawal
from daemon.runtime.caches import Caches
from daemon.runtime.feature import Feature, FeatureError
from daemon.runtime.findings import Severity, counted, safe, some, worst
from daemon.runtime.leftovers import Leftover
from daemon.runtime.supervisor import Supervisor
from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from kube.errors import ApiError

# A running sync repairs a deleted slice well within this.
_WATCH_FOR_RETURN = 1.0


def clean_up(options: CleanupOptions) -> None:
    """Removes what the daemon wrote, for one remote cluster or for all.

    1. List and print the objects, and check that nothing still uses them.
    2. Ask for confirmation, unless --yes is given.
    3. Remove them.
    4. List again a moment later, and fail if a running sync has written them again.
    """
    # ~/.kube/config is read only with --context: its current context could be any cluster.
    path = users_kubeconfig(options.kubeconfig) if options.context else options.kubeconfig
    client = Client(kubeconfig_credentials(path, options.context, warn))
    access = Access(options.context, options.kubeconfig)
    # Turn the optional features on: one that is off now may have left objects while it was on.
    settings = replace(
        installed_daemon(options), mirror_endpoints=True, clustermesh_enable_mcs_api=True
    )
    # The prompt runs outside the event loop, so that Ctrl-C ends it at once.
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            runner.run(stack.enter_async_context(client))
            building = app.features(settings, Caches(client), Supervisor())
            features = runner.run(stack.enter_async_context(building))
            found = runner.run(_find(client, features, options))
            if options.dry_run or not found:
                return
            if not options.yes:
                items = counted(len(found), "item")
                confirm(f"Remove {items} of the cluster at {client.credentials.server}?")
                if not options.cluster:  # a daemon may have started during the prompt
                    runner.run(cleanup.check_unused(client, settings_from(options, Installation)))
            runner.run(_remove(features, options.cluster, found, access))
        except cleanup.InUseError as error:
            fail(safe(pasteable(str(error), access)), WRONG)
        except ApiError as error:
            fail(safe(str(error)))
        except FeatureError as error:
            fail(safe(f"{error}: {error.fix}" if error.fix else str(error)))
        finally:
            runner.run(stack.aclose())


def withdraw(options: CleanupOptions) -> None:
    """Removes this cluster's records from the exporter's etcd, and publishes it as empty."""
    assert options.etcd_config
    assert options.cluster_name
    etcd, name = read_etcd_config(options.etcd_config), options.cluster_name
    withdrawal = Withdrawal(etcd, name, options.cluster_id or 0, options.max_connected_clusters)
    where = ", ".join(map(str, etcd.targets))
    try:
        found = asyncio.run(withdrawal.leftovers())
        _show(found, f"etcd: {where}")
        if not (found or options.cluster_id):
            print_line(f"Nothing to remove: {where} has no records of {name}.")
            print_line("If readers still have its endpoints, run this again with --cluster-id.")
            return
        asyncio.run(withdrawal.check())
        what = _totals(found) or "no record"
        if options.dry_run:
            print_line(f"Would remove {what}, and publish {name} as empty. This was a dry run.")
            return
        if not options.yes:
            confirm(f"Withdraw {name} from the mesh? Every reader of {where} drops its endpoints.")
        asyncio.run(withdrawal.run())
        print_line(f"Removed {what}, and published {name} as empty.")
        time.sleep(_WATCH_FOR_RETURN)
        if back := asyncio.run(withdrawal.leftovers()):
            fail(f"something wrote {_totals(back)} again: stop it, then run this again", WRONG)
    except FeatureError as error:
        fail(safe(str(error)), WRONG if error.code == REFUSED else 2)
    print_line(
        f"Its config and markers expire in 15 minutes. Take {name} out of its peers' config."
    )


async def _find(client: Client, features: list[Feature], options: CleanupOptions) -> list[Leftover]:
    """Lists and prints the objects to remove. Raises InUseError if they are still in use."""
    installation, cluster = settings_from(options, Installation), options.cluster
    checks = [] if options.dry_run else [check for each in features for check in each.checks]
    for check in checks:  # fail now, rather than with half of the objects removed
        if (problem := worst(await check())) and problem.severity is Severity.ERROR:
            fail(safe(f"{problem.message}: {problem.fix}"))
    found = await cleanup.find(features, cluster)
    try:
        for lease in () if cluster else await cleanup.check_unused(client, installation):
            found += await cleanup.idle_lease(client, lease)
    finally:  # show the objects even if they are in use
        _show(found, f"Apiserver: {client.credentials.server}")
    if not found:
        await _say_nothing_found(features, cluster)
        return []
    if cluster and (warning := await cleanup.check_departed(client, installation, cluster)):
        warn(warning)
    if options.dry_run:
        print_line(f"Would remove {_totals(found)}. This was a dry run.")
    return found


def _show(leftovers: Sequence[Leftover], title: str) -> None:
    if leftovers:
        print_aside(title)
        print_table(
            ("KIND", "NAMESPACE", "NAME", "CLUSTER", "DETAIL"),
            ((x.kind, x.namespace or "-", x.name, x.cluster or "-", x.detail) for x in leftovers),
        )
        print_line()


async def _say_nothing_found(features: list[Feature], cluster: str | None) -> None:
    if cluster is None:
        print_line("Nothing to remove.")
        return
    others = sorted({each.cluster for each in await cleanup.find(features, None)} - {""})
    hint = f" There are slices from {some(others, 10)}." if others else ""
    print_line(f"Nothing to remove from cluster {cluster}.{hint}")


async def _remove(
    features: list[Feature], cluster: str | None, found: list[Leftover], access: Access
) -> None:
    results = await cleanup.remove(found)
    for leftover, why in results.items():
        if why:
            print_aside(f"Cannot remove {_title(leftover)}: {why}")
    removed = [leftover for leftover, why in results.items() if not why]
    print_line(f"Removed {_totals(removed) or 'nothing'}.")
    if left := len(found) - len(removed):
        fail(f"{counted(left, 'item')} could not be removed: run this again to retry", WRONG)

    await asyncio.sleep(_WATCH_FOR_RETURN)
    if back := await cleanup.find(features, cluster):
        fix = (
            f"run `clustermesh-sync block {cluster}`" if cluster else "stop it, then run this again"
        )
        fail(f"a running sync has written {_totals(back)} again: {pasteable(fix, access)}", WRONG)


def _title(leftover: Leftover) -> str:
    return f"{leftover.kind} {leftover.namespace}/{leftover.name}".replace(" /", " ")


def _totals(leftovers: Sequence[Leftover]) -> str:
    kinds = Counter(leftover.kind for leftover in leftovers)
    return ", ".join(counted(count, kind) for kind, count in sorted(kinds.items()))
