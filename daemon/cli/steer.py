"""The `drain`, `undrain`, `block` and `unblock` commands."""

import asyncio
from contextlib import AsyncExitStack
from typing import NamedTuple, NoReturn

from daemon.admin import modes
from daemon.admin.modes import ModeChange, ModeError
from daemon.cli.options.flags import fail, users_kubeconfig
from daemon.cli.options.steer import SteerOptions
from daemon.cli.output import NO_ANSWER, WRONG, print_aside, print_line
from daemon.cli.prompts import warn
from daemon.diagnostics.forecast import forecast
from daemon.diagnostics.known_peers import may_be_peer, may_import_from
from daemon.diagnostics.unsteered import balanced_by_cilium
from daemon.imports.filters.policy import Mode, PeerPolicy
from daemon.runtime.findings import counted, safe, some
from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from kube.errors import ApiError

_RIGHTS = (
    "get, create and patch peerpolicies; delete them in the peer's own cluster; and for a dry run, "
    "list services and endpointslices"
)
_MOST_NAMED = 100


class _Target(NamedTuple):
    """A cluster in which to set the peer's mode. `prefix` starts each output line about it."""

    prefix: str
    client: Client
    policy: PeerPolicy | None


def steer(options: SteerOptions, command: str) -> int:
    """Sets a peer's mode in each cluster named by --context, and returns the exit status.

    1. Check that the change is allowed in every cluster, and stop if it is not.
    2. Change all clusters concurrently, or with --dry-run print what would happen.
    3. Wait until each cluster's slices show the new mode, and print the result.
    """
    return asyncio.run(_steer(options, modes.MODE_CHANGES[command]))


async def _steer(options: SteerOptions, change: ModeChange) -> int:
    contexts = list(dict.fromkeys(options.context or [""]))
    # ~/.kube/config is read only with --context: its current context could be any cluster.
    path = users_kubeconfig(options.kubeconfig) if options.context else options.kubeconfig
    async with AsyncExitStack() as stack:
        targets = []
        for context in contexts:  # all are checked before any is changed
            prefix = f"{context}: " if len(contexts) > 1 else ""
            client = Client(kubeconfig_credentials(path, context or None, warn))
            try:
                await stack.enter_async_context(client)
                # Skip the context of the peer itself, which may well be down.
                if context == options.cluster and not await may_import_from(client, context):
                    _show_skipped(prefix, context)
                    continue
                policy = await modes.check(client, options.cluster, change)
            except (ApiError, ModeError) as error:
                _give_up(prefix, error)
            targets.append(_Target(prefix, client, policy))
        statuses = await asyncio.gather(*(_change(each, options, change) for each in targets))
        return max(statuses, default=0)


def _give_up(prefix: str, error: ApiError | ModeError) -> NoReturn:
    message, status = _describe(error)
    fail(safe(f"{prefix}{message}. Nothing was changed."), status)


def _describe(error: ApiError | ModeError) -> tuple[str, int]:
    if isinstance(error, ModeError):
        return str(error), WRONG
    fix = f"; run this as a user who may {_RIGHTS}" * (error.code == 403)
    return f"{error}{fix}", NO_ANSWER


async def _change(target: _Target, options: SteerOptions, change: ModeChange) -> int:
    """Changes one cluster's policy, and returns the exit status for it."""
    prefix, client, policy = target
    try:
        if policy is None and change.mode is Mode.ACTIVE:
            print_line(f"{prefix}{options.cluster} has no PeerPolicy, so it is active already.")
            await _warn_if_unknown(target, options.cluster)
        elif options.dry_run:
            await _show_forecast(target, options.cluster, change.mode)
        elif applied := await modes.apply(
            client,
            options.cluster,
            policy,
            change.mode,
            reason=options.reason,
            timeout=options.timeout,
            on_waiting=lambda cause: print_aside(f"{prefix}Waiting: {cause}"),
        ):
            _show_result(prefix, applied)
            await _show_unsteered(target, options.cluster, change.mode)
        else:
            _show_skipped(prefix, options.cluster)
    except (ApiError, ModeError) as error:
        message, status = _describe(error)
        print_aside(f"Error: {prefix}{message}")
        return status
    return 0


async def _warn_if_unknown(target: _Target, cluster: str) -> None:
    """Warns if nothing shows a peer named `cluster`. Used when no write lets the daemon check."""
    if not await may_be_peer(target.client, cluster, target.policy):
        warn(
            f"{target.prefix}nothing in this cluster shows a peer named {cluster}, so the name may "
            "be wrong: `clustermesh-sync status` lists the peers"
        )


def _show_skipped(prefix: str, cluster: str) -> None:
    print_line(f"{prefix}Skipped: this is {cluster} itself, which needs no policy.")


def _show_result(prefix: str, policy: PeerPolicy) -> None:
    status = policy.status
    facts = f"{counted(status.ready_endpoints or 0, 'endpoint')} ready"
    facts += f", {status.reserve_endpoints} in reserve" if status.reserve_endpoints else ""
    facts += f", {status.withheld_endpoints} withheld" if status.withheld_endpoints else ""
    print_line(f"{prefix}{policy.metadata.name} is {modes.mode_of(policy).lower()}: {facts}.")
    if count := status.spared_services:
        print_line(f"{prefix}Spared {counted(count, 'Service')} with no other ready endpoint:")
        _show_names(list(status.spared), count)


async def _show_forecast(target: _Target, cluster: str, mode: Mode) -> None:
    prefix, before = target.prefix, modes.mode_of(target.policy).lower()
    found = await forecast(target.client, cluster, mode)
    if found.is_own_name:
        _show_skipped(prefix, cluster)
        return
    gives = f"{counted(found.endpoints, 'endpoint')} of {counted(found.services, 'Service')}"
    print_line(
        f"{prefix}{cluster} is {before} and would be {mode.lower()}. It has {gives} here. "
        "This was a dry run."
    )
    for outcome, names in {
        "would be spared": found.spared,
        "would have no endpoint": found.emptied,
        "would have no endpoint for a port or an IP family": found.narrowed,
    }.items():
        if names:
            print_line(f"{prefix}{counted(len(names), 'Service')} {outcome}:")
            _show_names(names, len(names))
    if found.presumed_healthy and mode is Mode.DRAINED:
        warn(
            f"{prefix}no ServiceSyncStatus that you may list reports on "
            f"{some(found.presumed_healthy)}, so this assumes that none of them is stale"
        )
    await _show_unsteered(target, cluster, mode)
    await _warn_if_unknown(target, cluster)


async def _show_unsteered(target: _Target, cluster: str, mode: Mode) -> None:
    """Names the Services on which a drain or a block has no effect in Cilium's datapath."""
    prefix = target.prefix
    try:
        names = [] if mode is Mode.ACTIVE else await balanced_by_cilium(target.client)
    except ApiError as error:  # the mode is set, so the command has not failed
        warn(f"{prefix}cannot tell whether Cilium balances any global Service here: {error}")
        return
    if names:
        print_line(
            f"{prefix}Cannot steer {counted(len(names), 'global Service')}. Cilium balances the "
            f"cluster IP itself, and keeps using any backends in {cluster}:"
        )
        _show_names(names[:_MOST_NAMED], len(names))
        print_line(
            f"{prefix}To steer such a Service, export it with a ServiceExport, and have its "
            "clients use the import."
        )


def _show_names(names: list[str], count: int) -> None:
    for name in names + [f"and {count - len(names)} more"] * (count > len(names)):
        print_line("  ", name)
