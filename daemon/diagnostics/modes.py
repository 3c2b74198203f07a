"""Changes a peer's mode in its PeerPolicy, and follows the change to the slices."""

from collections import defaultdict
from typing import NamedTuple

from daemon.imports.annotations import MESH_MANAGER
from daemon.imports.backends import is_ready
from daemon.imports.policy import PEER_POLICIES, Mode, PeerPolicy, PeerPolicySpec
from daemon.imports.steered import is_reserve
from daemon.imports.steering import marked_drained
from daemon.runtime.findings import counted
from kube.client import MERGE_PATCH, Client, path_of
from kube.decoding import decode_object
from kube.mcs import SOURCE_CLUSTER_LABEL
from kube.store import Name, service_of
from kube.types import ENDPOINT_SLICES, MANAGED_BY_LABEL, Condition, EndpointSlice, ObjectMeta


class ModeError(Exception):
    """The change cannot be made. The message names the cause and the fix."""


class Change(NamedTuple):
    """`only_from` has the modes that may be left: an undrain must not end a block."""

    mode: Mode
    only_from: tuple[Mode, ...]


CHANGES = {
    "drain": Change(Mode.DRAINED, (Mode.ACTIVE,)),
    "undrain": Change(Mode.ACTIVE, (Mode.DRAINED,)),
    "block": Change(Mode.BLOCKED, (Mode.ACTIVE, Mode.DRAINED)),
    "unblock": Change(Mode.ACTIVE, (Mode.BLOCKED,)),
}


def mode_of(policy: PeerPolicy | None) -> str:
    return (policy and policy.spec.mode) or Mode.ACTIVE


async def check(client: Client, cluster: str, change: Change) -> PeerPolicy | None:
    """The peer's policy, if it has one. Raises ModeError if the change may not be made."""
    if not await client.serves(PEER_POLICIES):
        raise ModeError(
            "the PeerPolicy CRD is not installed, and Helm does not add it in an upgrade: "
            "run `kubectl apply -f helm/clustermesh-sync/crds/`"
        )
    policy = await client.get(PEER_POLICIES, "", cluster)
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


async def forecast(client: Client, cluster: str) -> tuple[str, list[str]]:
    """From the slices: what the peer gives this cluster, and the Services that have no other."""
    slices, _ = await client.list_all(ENDPOINT_SLICES)
    theirs: defaultdict[Name, int] = defaultdict(int)
    with_others: set[Name] = set()
    for each in slices:
        live = sum(is_ready(e.conditions) or is_reserve(e) for e in each.endpoints)
        if live and _is_from(each, cluster):
            theirs[service_of(each)] += live
        elif live and not marked_drained([each]):
            with_others.add(service_of(each))
    gives = f"{counted(sum(theirs.values()), 'endpoint')} of {counted(len(theirs), 'Service')}"
    return gives, sorted("/".join(name) for name in theirs.keys() - with_others)


def _is_from(slice_: EndpointSlice, cluster: str) -> bool:
    labels = slice_.metadata.labels
    imported = labels.get(MANAGED_BY_LABEL) == MESH_MANAGER
    return imported and labels.get(SOURCE_CLUSTER_LABEL) == cluster
