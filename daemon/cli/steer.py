"""The `drain`, `undrain`, `block` and `unblock` commands."""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple, NoReturn

from daemon.admin import modes
from daemon.admin.mesh.drain import own_identity
from daemon.admin.modes import ModeError
from daemon.cli.fixes import Access, pasteable
from daemon.cli.mesh.drain import declare
from daemon.cli.options.flags import fail, users_kubeconfig
from daemon.cli.options.steer import SteerOptions
from daemon.cli.output import NO_ANSWER, WRONG, print_aside, print_line, print_names
from daemon.cli.prompts import warn
from daemon.diagnostics.forecast import Forecast, forecast
from daemon.diagnostics.known_peers import has_drained_itself, may_be_peer, may_import_from
from daemon.diagnostics.unsteered import balanced_by_cilium
from daemon.imports.filters.policy import Mode, PeerPolicy
from daemon.local.mesh.peer import Identity
from daemon.runtime.findings import counted, safe, some
from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from kube.errors import ApiError

_RIGHTS = (
    "get, create and patch peerpolicies; delete them in the peer's own cluster; for a dry run, "
    "list services and endpointslices; and for a cluster to drain itself, list peers, get the "
    "chart's clusterrolebindings, and get and patch the ConfigMap clustermesh-sync-identity"
)
_MOST_NAMED = 100
_DECLARED = "drain", "undrain"  # what a cluster can do to itself
_OWN_CONTEXT_TIMEOUT = 5.0


class _Target(NamedTuple):
    """A cluster in which to set the peer's mode. `prefix` starts each output line about it."""

    prefix: str
    client: Client
    access: Access
    policy: PeerPolicy | None = None
    identity: Identity | None = None  # set if this is the named cluster itself, and it is joined


def steer(options: SteerOptions, command: str) -> int:
    """Sets a peer's mode in each cluster named by --context, and returns the exit status.

    1. Check that the change is allowed in every cluster, and stop if it is not.
    2. Change all clusters concurrently, or with --dry-run print what would happen. In the peer's
       own context, a drain is declared for all of its peers.
    3. Wait until each cluster's slices show the new mode, and print the result.
    """
    return asyncio.run(_steer(options, command))


async def _steer(options: SteerOptions, command: str) -> int:
    contexts = _contexts(options)
    # ~/.kube/config is read only with --context: its current context could be any cluster.
    path = users_kubeconfig(options.kubeconfig) if options.context else options.kubeconfig
    async with AsyncExitStack() as stack:
        targets = []
        for context in contexts:  # all are checked before any is changed
            prefix = f"{context}: " if len(contexts) > 1 else ""
            client = Client(kubeconfig_credentials(path, context or None, warn))
            access = Access(context or None, options.kubeconfig)
            try:
                await stack.enter_async_context(client)
                target = await _check(_Target(prefix, client, access), context, options, command)
            except (ApiError, ModeError) as error:
                _give_up(prefix, error, access)
            targets += [target] if target else []
        statuses = await asyncio.gather(*(_change(each, options, command) for each in targets))
        if modes.MODE_CHANGES[command].mode is Mode.ACTIVE:
            await _show_declared_drain(targets, options.cluster)
        return max(statuses, default=0)


def _contexts(options: SteerOptions) -> list[str]:
    return list(dict.fromkeys(options.context or [""]))


async def _check(
    target: _Target, context: str, options: SteerOptions, command: str
) -> _Target | None:
    """The target with what it has now, or None if it is skipped. Raises ApiError and ModeError."""
    prefix, client, cluster = target.prefix, target.client, options.cluster
    is_alone = len(_contexts(options)) == 1
    # The peer's own context may well be down, which must not keep the others from draining it.
    may_be_down = context == cluster and not is_alone
    try:
        async with asyncio.timeout(_OWN_CONTEXT_TIMEOUT if may_be_down else None):
            identity = await own_identity(client, cluster, options.namespace)
    except (ApiError, TimeoutError) as error:
        if not may_be_down:
            if context == cluster and isinstance(error, ApiError) and error.code != 403:
                print_aside(f"While {cluster} does not answer, {_in_importers(command, cluster)}.")
            raise
        if not await may_import_from(client, cluster):
            _show_skipped(prefix, options, command)
            warn(f"{prefix}it cannot be read, so any drain of its own stays as it is")
            return None
        identity = None
    if identity and command in _DECLARED:
        return target._replace(identity=identity)
    if identity or (context == cluster and not await may_import_from(client, cluster)):
        _show_skipped(prefix, options, command)
        return None
    return target._replace(policy=await modes.check(client, cluster, modes.MODE_CHANGES[command]))


def _give_up(prefix: str, error: ApiError | ModeError, access: Access) -> NoReturn:
    message, status = _describe(error)
    fail(safe(f"{prefix}{pasteable(message, access)}. Nothing was changed."), status)


def _describe(error: ApiError | ModeError) -> tuple[str, int]:
    if isinstance(error, ModeError):
        return str(error), WRONG
    fix = f"; run this as a user who may {_RIGHTS}" * (error.code == 403)
    return f"{error}{fix}", NO_ANSWER


async def _change(target: _Target, options: SteerOptions, command: str) -> int:
    """Changes one cluster's policy, and returns the exit status for it."""
    (prefix, client, access, policy, identity), change = target, modes.MODE_CHANGES[command]
    try:
        if identity:
            return await _declare(target, identity, options, change.mode)
        if policy is None and change.mode is Mode.ACTIVE:
            drained = await has_drained_itself(client, options.cluster)
            so = "" if drained else ", so it is active already"
            print_line(f"{prefix}{options.cluster} has no PeerPolicy{so}.")
            await _warn_if_unknown(target, options.cluster)
        elif options.dry_run:
            await _show_forecast(target, options, command)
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
            _show_skipped(prefix, options, command)
    except (ApiError, ModeError) as error:
        message, status = _describe(error)
        print_aside(f"Error: {prefix}{pasteable(message, access)}")
        return status
    return 0


async def _declare(target: _Target, identity: Identity, options: SteerOptions, mode: Mode) -> int:
    prefix, client, drained = target.prefix, target.client, mode is Mode.DRAINED
    status = await declare(prefix, client, identity, options, drained)
    if options.dry_run and drained:
        _show_outcomes(prefix, await forecast(client, options.cluster, mode, declared=True), mode)
    return status


async def _show_declared_drain(targets: list[_Target], cluster: str) -> None:
    """Warns if the peer stays drained by its own word, whatever its policies say."""
    if any(each.identity for each in targets):
        return
    for each in targets:
        with suppress(ApiError):  # the command has done its work, or has said why not
            if await has_drained_itself(each.client, cluster):
                undo = f"clustermesh-sync undrain {cluster} --context {cluster}"
                warn(f"{cluster} has drained itself, and stays drained until you run `{undo}`")
                return


async def _warn_if_unknown(target: _Target, cluster: str) -> None:
    """Warns if nothing shows a peer named `cluster`. Used when no write lets the daemon check."""
    if not await may_be_peer(target.client, cluster, target.policy):
        warn(
            f"{target.prefix}nothing in this cluster shows a peer named {cluster}, so the name may "
            "be wrong: `clustermesh-sync status` lists the peers"
        )


def _show_skipped(prefix: str, options: SteerOptions, command: str) -> None:
    """Says that a context is the peer's own. If it is the only one, also says what to do."""
    cluster = options.cluster
    print_line(f"{prefix}Skipped: this is {cluster} itself, which needs no policy.")
    if len(_contexts(options)) == 1:
        why = (
            "Only a joined cluster can drain itself"
            if command in _DECLARED
            else "A block is each importer's own decision"
        )
        warn(f"nothing was changed. {why}, so {_in_importers(command, cluster)}")


def _in_importers(command: str, cluster: str) -> str:
    return (
        f"run `clustermesh-sync {command} {cluster}` with a --context for each cluster that "
        "imports from it"
    )


def _show_result(prefix: str, policy: PeerPolicy) -> None:
    status = policy.status
    facts = f"{counted(status.ready_endpoints or 0, 'endpoint')} ready"
    facts += f", {status.reserve_endpoints} in reserve" if status.reserve_endpoints else ""
    facts += f", {status.withheld_endpoints} withheld" if status.withheld_endpoints else ""
    print_line(f"{prefix}{policy.metadata.name} is {modes.mode_of(policy).lower()}: {facts}.")
    if count := status.spared_services:
        print_line(f"{prefix}Spared {counted(count, 'Service')} with no other ready endpoint:")
        print_names(list(status.spared), count)


async def _show_forecast(target: _Target, options: SteerOptions, command: str) -> None:
    cluster, mode = options.cluster, modes.MODE_CHANGES[command].mode
    prefix, before = target.prefix, modes.mode_of(target.policy).lower()
    found = await forecast(target.client, cluster, mode)
    if found.is_own_name:
        _show_skipped(prefix, options, command)
        return
    gives = f"{counted(found.endpoints, 'endpoint')} of {counted(found.services, 'Service')}"
    print_line(
        f"{prefix}{cluster} is {before} and would be {mode.lower()}. It has {gives} here. "
        "This was a dry run."
    )
    _show_outcomes(prefix, found, mode)
    await _show_unsteered(target, cluster, mode)
    await _warn_if_unknown(target, cluster)


def _show_outcomes(prefix: str, found: Forecast, mode: Mode) -> None:
    for outcome, names in {
        "would be spared": found.spared,
        "would have no endpoint": found.emptied,
        "would have no endpoint for a port or an IP family": found.narrowed,
    }.items():
        if names:
            print_line(f"{prefix}{counted(len(names), 'Service')} {outcome}:")
            print_names(names, len(names))
    if found.presumed_healthy and mode is Mode.DRAINED:
        warn(
            f"{prefix}no ServiceSyncStatus that you may list reports on "
            f"{some(found.presumed_healthy)}, so this assumes that none of them is stale"
        )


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
        print_names(names[:_MOST_NAMED], len(names))
        print_line(
            f"{prefix}To steer such a Service, export it with a ServiceExport, and have its "
            "clients use the import."
        )
