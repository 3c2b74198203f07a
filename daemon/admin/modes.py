"""Changes a peer's mode in its PeerPolicy, and follows the change to the slices."""

import asyncio
from typing import NamedTuple

from msgspec.structs import replace

from daemon.imports.filters.policy import PEER_POLICIES, Mode, PeerPolicy, PeerPolicySpec
from daemon.imports.filters.policy_cache import OWN_CLUSTER
from daemon.local.annotations import MESH_SLICES
from kube.api.client import MERGE_PATCH, Client, path_of
from kube.api.decoding import decode_object
from kube.errors import ApiError
from kube.mcs import SOURCE_CLUSTER_LABEL
from kube.types import ENDPOINT_SLICES, Condition, ObjectMeta

_PATIENCE = 5.0


class ModeError(Exception):
    """The change cannot be made. The message names the cause and the fix."""


class ModeChange(NamedTuple):
    """`only_from` has the modes that may be left: an undrain must not end a block."""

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
            "run `kubectl apply -f helm/clustermesh-sync/crds/`"
        )
    policy = await client.get(PEER_POLICIES, "", cluster)
    if policy and names_own_cluster(policy):  # its mode has no effect, so it protects nothing
        return policy
    if (mode := mode_of(policy)) not in (change.mode, *change.only_from):
        undo = f"clustermesh-sync {'unblock' if mode == Mode.BLOCKED else 'undrain'} {cluster}"
        raise ModeError(f"{cluster} is {mode.lower()}: if that is to end, run `{undo}`")
    return policy


async def set_mode(
    client: Client, cluster: str, old: PeerPolicy | None, mode: Mode, reason: str | None
) -> PeerPolicy:
    """Writes the mode and the reason, and nothing else. A new mode ends the old one's reason."""
    if old is None:
        spec = PeerPolicySpec(mode, reason or "")
        new = PeerPolicy(ObjectMeta(cluster), PEER_POLICIES.group_version, "PeerPolicy", spec)
        return await client.create(PEER_POLICIES, new)
    if reason is None and mode_of(old) == mode:
        return old
    # With no resourceVersion, since the daemon may write the status at any time.
    patch = {"spec": {"mode": mode, "reason": reason or None}}
    path = path_of(PEER_POLICIES, "", cluster)
    return decode_object(
        await client.request("PATCH", path, patch, content_type=MERGE_PATCH), PeerPolicy
    )


async def follow(client: Client, written: PeerPolicy) -> tuple[PeerPolicy, str]:
    """The policy as it is now, and what it waits for: nothing, once the slices show it."""
    now = await client.get(PEER_POLICIES, "", written.metadata.name)
    if now is None or mode_of(now) != mode_of(written):
        raise ModeError("someone else has changed or deleted the PeerPolicy meanwhile")
    if now.status.observed_generation >= now.metadata.generation:
        return now, ""
    applying = condition(now, "InForce")
    if applying and applying.status == "False":
        return now, applying.message
    return now, "no daemon has taken it up yet"


def condition(policy: PeerPolicy, type_: str) -> Condition | None:
    return next((each for each in policy.status.conditions if each.type == type_), None)


def names_own_cluster(policy: PeerPolicy) -> bool:
    """Whether the daemon has reported that the policy is named after the cluster it runs in."""
    exists = condition(policy, "PeerExists")
    return exists is not None and exists.reason == OWN_CLUSTER


async def take_back(client: Client, old: PeerPolicy | None, written: PeerPolicy) -> None:
    """Undoes `set_mode`. A policy that sets nothing but a mode and a reason is deleted."""
    if old is None or replace(old.spec, mode="", reason="") == PeerPolicySpec():
        await client.request("DELETE", path_of(PEER_POLICIES, "", written.metadata.name))
    else:
        await set_mode(client, old.metadata.name, written, Mode(mode_of(old)), old.spec.reason)


async def may_import_from(client: Client, cluster: str) -> bool:
    """False if the client's cluster has no slice from that peer, or does not answer."""
    selector = f"{MESH_SLICES},{SOURCE_CLUSTER_LABEL}={cluster}"
    try:
        async with asyncio.timeout(_PATIENCE):
            return bool((await client.list_all(ENDPOINT_SLICES, selector=selector))[0])
    except TimeoutError:
        return False
    except ApiError as error:
        return error.code in (401, 403)
