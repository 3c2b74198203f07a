"""Sets a peer's mode (Active, Drained or Blocked) in its PeerPolicy, and waits for the effect."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from daemon.diagnostics.known_peers import condition
from daemon.imports.filters.policy import PEER_POLICIES, Mode, PeerPolicy, PeerPolicySpec
from daemon.imports.filters.policy_cache import OWN_CLUSTER
from daemon.runtime.findings import INSTALL_CRDS
from kube.api.client import MERGE_PATCH, Client, path_of
from kube.api.decoding import decode_object
from kube.types import ObjectMeta

_POLL_PERIOD = 0.1


class ModeError(Exception):
    """The change cannot be made. The message names the cause and the fix."""


class ModeChange(NamedTuple):
    """The mode that a command sets, and the modes that it may replace.

    For example, `undrain` replaces only Drained, so that it cannot end a block by accident.
    """

    mode: Mode
    only_from: tuple[Mode, ...]


MODE_CHANGES = {
    "drain": ModeChange(Mode.DRAINED, (Mode.ACTIVE,)),
    "undrain": ModeChange(Mode.ACTIVE, (Mode.DRAINED,)),
    "block": ModeChange(Mode.BLOCKED, (Mode.ACTIVE, Mode.DRAINED)),
    "unblock": ModeChange(Mode.ACTIVE, (Mode.BLOCKED,)),
}


def mode_of(policy: PeerPolicy | None) -> str:
    return (policy and policy.spec.mode) or Mode.ACTIVE


async def check(client: Client, cluster: str, change: ModeChange) -> PeerPolicy | None:
    """The peer's policy, if it has one. Raises ModeError if the change may not be made."""
    if not await client.serves(PEER_POLICIES):
        raise ModeError(
            "the PeerPolicy CRD is not installed, and Helm does not add it in an upgrade: "
            f"run `{INSTALL_CRDS.strip()}`"
        )
    policy = await client.get(PEER_POLICIES, "", cluster)
    if policy and _names_own_cluster(policy):  # it has no effect, so any mode may be replaced
        return policy
    if (mode := mode_of(policy)) not in (change.mode, *change.only_from):
        undo = f"clustermesh-sync {'unblock' if mode == Mode.BLOCKED else 'undrain'} {cluster}"
        raise ModeError(f"{cluster} is {mode.lower()}: if that is to end, run `{undo}`")
    return policy


async def apply(
    client: Client,
    cluster: str,
    old: PeerPolicy | None,
    mode: Mode,
    *,
    reason: str | None,
    timeout: float,
    on_waiting: Callable[[str], None],
) -> PeerPolicy | None:
    """Sets a peer's mode, and returns its policy once the slices show it. Raises ModeError.

    1. Write the mode to the PeerPolicy, which is created if `old` is None.
    2. Wait for the daemon to apply it, and call `on_waiting` with each new cause of delay. A
       `timeout` of 0 waits for ever.
    3. If the daemon reports that `cluster` is its own name, undo the write and return None.
    """
    written = await _set_mode(client, cluster, old, mode, reason)
    applied = await _wait_until_applied(client, written, timeout, on_waiting)
    if _names_own_cluster(applied):
        await _take_back(client, old, applied)
        return None
    exists = condition(applied, "PeerExists")
    if exists and exists.reason == "NoSuchPeer" and mode is not Mode.ACTIVE:
        raise ModeError(
            f"no peer is named {cluster} here. Its policy waits for one; if the name is wrong, run "
            f"`kubectl delete peerpolicy {cluster}`"
        )
    return applied


async def _wait_until_applied(
    client: Client, policy: PeerPolicy, timeout: float, on_waiting: Callable[[str], None]
) -> PeerPolicy:
    deadline, reported = time.monotonic() + (timeout or math.inf), ""
    while True:
        policy, awaited = await _progress(client, policy)
        if not awaited:
            return policy
        if time.monotonic() > deadline:
            raise ModeError(
                f"gave up after {timeout:g}s: {awaited}. The policy stays, and applies "
                "as soon as it can: see `kubectl get peerpolicies -o wide` and `clustermesh-sync "
                "status`"
            )
        if awaited != reported:
            on_waiting(awaited)
            reported = awaited
        await asyncio.sleep(_POLL_PERIOD)


async def _set_mode(
    client: Client, cluster: str, old: PeerPolicy | None, mode: Mode, reason: str | None
) -> PeerPolicy:
    """Writes only the policy's mode and reason. A new mode clears the old mode's reason."""
    if old is None:
        spec = PeerPolicySpec(mode, reason or "")
        new = PeerPolicy(ObjectMeta(cluster), PEER_POLICIES.group_version, "PeerPolicy", spec)
        return await client.create(PEER_POLICIES, new)
    if reason is None and mode_of(old) == mode:
        return old
    # The patch has no resourceVersion, or the daemon's writes to the status would cause conflicts.
    patch = {"spec": {"mode": mode, "reason": reason or None}}
    path = path_of(PEER_POLICIES, "", cluster)
    return decode_object(
        await client.request("PATCH", path, patch, content_type=MERGE_PATCH), PeerPolicy
    )


async def _progress(client: Client, written: PeerPolicy) -> tuple[PeerPolicy, str]:
    """Reads the policy again. Also returns why the slices do not show it yet, or "" if they do."""
    now = await client.get(PEER_POLICIES, "", written.metadata.name)
    if now is None or mode_of(now) != mode_of(written):
        raise ModeError("someone else has changed or deleted the PeerPolicy meanwhile")
    if now.status.observed_generation >= now.metadata.generation:
        return now, ""
    applying = condition(now, "InForce")
    if applying and applying.status == "False":
        return now, applying.message
    return now, "no daemon has taken it up yet"


def _names_own_cluster(policy: PeerPolicy) -> bool:
    """Whether the daemon has reported that the policy is named after the cluster it runs in."""
    exists = condition(policy, "PeerExists")
    return exists is not None and exists.reason == OWN_CLUSTER


async def _take_back(client: Client, old: PeerPolicy | None, written: PeerPolicy) -> None:
    """Undoes `_set_mode`. A policy that sets nothing but a mode and a reason is deleted."""
    if old is None or replace(old.spec, mode="", reason="") == PeerPolicySpec():
        await client.request("DELETE", path_of(PEER_POLICIES, "", written.metadata.name))
    else:
        await _set_mode(client, old.metadata.name, written, Mode(mode_of(old)), old.spec.reason)
