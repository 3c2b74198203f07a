"""The course of `drain` and its kin: check every cluster, change each, and wait for the slices."""

import asyncio
import math
import time
from contextlib import AsyncExitStack
from typing import NamedTuple, NoReturn

from daemon.cli.flags import fail, users_kubeconfig
from daemon.cli.output import WRONG, print_aside, print_line
from daemon.cli.prompts import warn
from daemon.cli.steer_flags import SteerOptions
from daemon.diagnostics import modes
from daemon.diagnostics.modes import Change, ModeError
from daemon.imports.policy import Mode, PeerPolicy
from daemon.runtime.findings import counted, safe
from kube.client import Client
from kube.credentials import kubeconfig_credentials
from kube.errors import ApiError

_POLL_PERIOD = 0.1
_NO_ANSWER = 2


class _Target(NamedTuple):
    """One importing cluster. `prefix` starts each line about it."""

    prefix: str
    client: Client
    policy: PeerPolicy | None


def steer(options: SteerOptions, command: str) -> int:
    return asyncio.run(_steer(options, modes.CHANGES[command]))


async def _steer(options: SteerOptions, change: Change) -> int:
    contexts = list(dict.fromkeys(options.context or [""]))
    # Without a context, the current one of a file that nobody named might be any cluster.
    path = users_kubeconfig(options.kubeconfig) if options.context else options.kubeconfig
    async with AsyncExitStack() as stack:
        targets = []
        for context in contexts:  # all are checked before any is changed
            prefix = f"{context}: " if len(contexts) > 1 else ""
            client = Client(kubeconfig_credentials(path, context or None, warn))
            try:
                await stack.enter_async_context(client)
                policy = await modes.check(client, options.cluster, change)
            except (ApiError, ModeError) as error:
                _give_up(prefix, error)
            targets.append(_Target(prefix, client, policy))
        return max(await asyncio.gather(*(_change(each, options, change) for each in targets)))


def _give_up(prefix: str, error: ApiError | ModeError) -> NoReturn:
    message, status = _describe(error)
    fail(safe(f"{prefix}{message}. Nothing was changed."), status)


def _describe(error: ApiError | ModeError) -> tuple[str, int]:
    if isinstance(error, ModeError):
        return str(error), WRONG
    fix = "; run this as a user who may get, create and patch peerpolicies" * (error.code == 403)
    return f"{error}{fix}", _NO_ANSWER


async def _change(target: _Target, options: SteerOptions, change: Change) -> int:
    """Changes one cluster's policy, and returns the exit status for it."""
    prefix, client, policy = target
    try:
        if policy is None and change.mode is Mode.ACTIVE:
            print_line(f"{prefix}{options.cluster} has no PeerPolicy, so it is active already.")
        elif options.dry_run:
            await _show_forecast(target, options.cluster, change.mode)
        else:
            policy = await modes.set_mode(
                client, options.cluster, policy, change.mode, options.reason
            )
            _show_result(prefix, await _wait(prefix, client, policy, options.timeout))
    except (ApiError, ModeError) as error:
        message, status = _describe(error)
        print_aside(f"Error: {prefix}{message}")
        return status
    return 0


async def _wait(prefix: str, client: Client, policy: PeerPolicy, timeout: float) -> PeerPolicy:
    deadline, said, name = time.monotonic() + (timeout or math.inf), "", policy.metadata.name
    while True:
        policy, awaited = await modes.follow(client, policy)
        if not awaited:
            break
        if time.monotonic() > deadline:
            raise ModeError(
                f"gave up after {timeout:g}s: {awaited}. The policy stays, and applies "
                "as soon as it can: see `kubectl get peerpolicies -o wide` and `clustermesh-sync "
                "status`"
            )
        if awaited != said:
            print_aside(f"{prefix}Waiting: {(said := awaited)}")
        await asyncio.sleep(_POLL_PERIOD)
    exists = modes.condition(policy, "PeerExists")
    if exists and exists.status == "False" and modes.mode_of(policy) != Mode.ACTIVE:
        raise ModeError(
            f"no peer is named {name} here. Its policy waits for one; if the name is wrong, run "
            f"`kubectl delete peerpolicy {name}`"
        )
    return policy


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
    gives, alone = await modes.forecast(target.client, cluster)
    print_line(
        f"{prefix}{cluster} is {before} and would be {mode.lower()}. It has {gives} here. "
        "This was a dry run."
    )
    if alone and mode is not Mode.ACTIVE:
        fate = "would be spared" if mode is Mode.DRAINED else "would have no endpoint"
        print_line(f"{prefix}{counted(len(alone), 'Service')} {fate}:")
        _show_names(alone, len(alone))


def _show_names(names: list[str], count: int) -> None:
    for name in names + [f"and {count - len(names)} more"] * (count > len(names)):
        print_line("  ", name)
