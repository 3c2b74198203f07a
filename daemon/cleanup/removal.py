"""A clean-up from start to end: list, check, ask, remove, and see that it stays removed."""

import asyncio
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack

import typer

from daemon.cleanup.inventory import idle_lease, mesh_slices, written_objects
from daemon.cleanup.leftover import Leftover
from daemon.cleanup.safety import InUseError, check_unused, rewrite_warning
from daemon.cli.cleanup import CleanupOptions
from daemon.cli.flags import fail
from daemon.commands.output import WRONG, print_aside, print_line, print_table, safe
from daemon.consul.client import Consul
from daemon.consul.errors import ConsulError
from daemon.consul.leftovers import check_access
from daemon.consul.leftovers import leftovers as consul_leftovers
from daemon.explain.steps import counted, some
from kube.client import Client
from kube.credentials import kubeconfig_credentials
from kube.errors import ApiError

_WORKERS = 16
# A running sync repairs a deleted slice well within this.
_WATCH_FOR_RETURN = 1.0


def clean_up(options: CleanupOptions) -> None:
    # The question is asked between runs of the loop, where Ctrl-C ends it at once.
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            source = kubeconfig_credentials(options.kubeconfig, options.context, _warn)
            client = runner.run(stack.enter_async_context(Client(source)))
            objects, entries = runner.run(_find(client, stack, options))
            if options.dry_run or not (objects or entries):
                return
            if not options.yes:
                _confirm(len(objects) + len(entries), client.credentials.server)
                if not options.cluster:  # the answer may have taken long
                    runner.run(check_unused(client, options))
            runner.run(_remove(client, options, objects, entries))
        except InUseError as error:
            fail(safe(str(error)), WRONG)
        except ApiError as error:
            fail(safe(str(error)))
        except ConsulError as error:
            fail(safe(f"{error}: {error.fix}" if error.fix else str(error)))
        finally:
            runner.run(stack.aclose())


async def _find(
    client: Client, stack: AsyncExitStack, options: CleanupOptions
) -> tuple[list[Leftover], list[Leftover]]:
    """Lists and shows the apiserver's objects and Consul's entries. Raises InUseError."""
    objects, entries = await written_objects(client, options.cluster), []
    if options.consul_address and options.cluster_name:
        consul = await stack.enter_async_context(Consul(options.consul_address))
        if not options.dry_run:  # rather than stop half-way
            await check_access(consul, options.cluster_name)
        entries = await consul_leftovers(consul, options.cluster_name, options.cluster)
    try:
        for lease in () if options.cluster else await check_unused(client, options):
            objects += await idle_lease(client, lease)
    finally:  # what we wrote is worth seeing, also if it may not be removed
        _show([*objects, *entries], client.credentials.server)
    if not (objects or entries):
        await _say_nothing_found(client, options.cluster)
        return [], []
    if options.cluster and (warning := await rewrite_warning(client, options)):
        _warn(warning)
    if options.dry_run:
        print_line(f"Would remove {_totals([*objects, *entries])}. This was a dry run.")
    return objects, entries


def _show(leftovers: Sequence[Leftover], server: str) -> None:
    if leftovers:
        print_aside(f"Apiserver: {server}")
        print_table(
            ("KIND", "NAMESPACE", "NAME", "CLUSTER", "DETAIL"),
            ((x.kind, x.namespace or "-", x.name, x.cluster or "-", x.detail) for x in leftovers),
        )
        print_line()


async def _say_nothing_found(client: Client, cluster: str | None) -> None:
    if cluster is None:
        print_line("Nothing to remove.")
        return
    others = sorted({each.cluster for each in await mesh_slices(client)} - {""})
    hint = f" There are slices from {some(others, 10)}." if others else ""
    print_line(f"Nothing to remove from cluster {cluster}.{hint}")


def _warn(message: str) -> None:
    print_aside(f"Warning: {message}.")


def _confirm(count: int, server: str) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        fail("nothing was removed, since there is no terminal to ask on: pass --yes to remove it")
    typer.confirm(
        f"Remove {counted(count, 'item')} of the cluster at {server}?", abort=True, err=True
    )


async def _remove(
    client: Client, options: CleanupOptions, objects: list[Leftover], entries: list[Leftover]
) -> None:
    removed: list[Leftover] = []

    async def work(pending: Iterator[Leftover]) -> None:
        for leftover in pending:
            try:
                await leftover.remove()
            except (ApiError, ConsulError) as error:
                why = "it changed after it was listed" if error.code == 409 else error
                print_aside(f"Cannot remove {_title(leftover)}: {why}")
                if not error.code:  # the rest would each wait in vain
                    return
            else:
                removed.append(leftover)

    shared = iter(objects)
    # Consul's entries have an order, and so one worker.
    await asyncio.gather(work(iter(entries)), *(work(shared) for _ in range(_WORKERS)))
    print_line(f"Removed {_totals(removed) or 'nothing'}.")
    if left := len(objects) + len(entries) - len(removed):
        fail(f"{counted(left, 'item')} could not be removed: run this again to retry", WRONG)
    await asyncio.sleep(_WATCH_FOR_RETURN)
    if back := await written_objects(client, options.cluster):
        fix = (
            f"take {options.cluster} out of its config directory" if options.cluster else "stop it"
        )
        fail(f"a running sync has written {_totals(back)} again: {fix}, then run this again", WRONG)


def _title(leftover: Leftover) -> str:
    return f"{leftover.kind} {leftover.namespace}/{leftover.name}".replace(" /", " ")


def _totals(leftovers: Sequence[Leftover]) -> str:
    kinds = Counter(leftover.kind for leftover in leftovers)
    return ", ".join(counted(count, kind) for kind, count in sorted(kinds.items()))
