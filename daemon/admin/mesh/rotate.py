"""Replaces the CAs of the given clusters. The exporters hold the keys, and we move only Peers.

1. Annotate each cluster's identity ConfigMap. Its exporters then publish a second CA.
2. Write both CAs to that cluster's Peer in every given cluster.
3. Wait while the exporters make the new CA sign, once every peer trusts it, and drop the old one.
4. Write the Peers again, with the new CA alone.
5. Remove the annotations.
"""

import asyncio
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from daemon.admin.mesh import rotation_plan as plan
from daemon.admin.mesh.clusters import Cluster, MeshError, Progress, in_each, require_rights
from daemon.admin.mesh.peers import read_identity, read_peers
from daemon.admin.mesh.rotation_plan import Member, Stage, Write
from daemon.local.mesh.peer import CONNECTED, IDENTITIES, IDENTITY, PEERS, ROTATE_ANNOTATION
from daemon.runtime.feature import Permission
from daemon.runtime.findings import Finding, failure, some
from kube.api.client import MERGE_PATCH, path_of
from kube.errors import ApiError

_POLL_PERIOD = 0.5
# Another team may have applied our Peer just now, so a Peer's status gets this long to show it.
_WAIT_FOR_OTHERS = 3.0


async def check(
    clusters: Sequence[Cluster], unreachable: Sequence[Finding], namespace: str | None
) -> list[Member]:
    """Reads every cluster, and changes none. Raises MeshError if the rotation cannot start."""
    members = await in_each((each, _check(each, namespace)) for each in clusters)
    names = {member.name for member in members}
    if unreachable and all(member.peers.keys() <= names for member in members):
        raise MeshError(*unreachable)  # it is no member that has died, so perhaps a mistake
    if found := list(plan.obstacles(members)):
        raise MeshError(*found)
    return members


async def carry_out(
    clusters: Sequence[Cluster], members: Sequence[Member], patience: float, progress: Progress
) -> Sequence[Member]:
    """Takes steps 1 to 4 as far as they go in `patience` seconds. Returns what it last read."""
    by_context = {each.context: each for each in clusters}
    await in_each(
        (cluster := by_context[each.context], _annotate(cluster, each, each.authorities[0]))
        for each in plan.to_start(members)
    )
    clock, stages = asyncio.get_running_loop().time, dict[str, Stage]()
    deadline, last_busy = clock() + patience, clock()
    while True:
        members = await in_each(
            (cluster, _read(cluster, member.identity.metadata.namespace))
            for cluster, member in zip(clusters, members, strict=True)
        )
        for member in members:
            if stages.get(member.context, Stage.IDLE) is not member.stage:
                stages[member.context] = member.stage
                progress(member.context, member.stage.value)
        if not plan.needs_others(members):
            last_busy = clock()
        if plan.is_finished(members) or clock() > min(deadline, last_busy + _WAIT_FOR_OTHERS):
            return members
        await in_each(
            (cluster := by_context[each.holder.context], _write(cluster, each, progress))
            for each in plan.writes(members)
        )
        await asyncio.sleep(_POLL_PERIOD)


async def conclude(clusters: Sequence[Cluster], members: Sequence[Member]) -> None:
    """Takes step 5, after which the next run starts a new rotation."""
    pairs = zip(clusters, members, strict=True)
    await in_each((each, _annotate(each, member, None)) for each, member in pairs)


def why_unfinished(members: Sequence[Member]) -> Iterator[Finding]:
    """What each cluster still waits for."""
    for member in members:
        waiting, context = plan.waiting_for(member), member.context
        others = [name for name in plan.out_of_reach(member, members) if name in waiting]
        if others:
            message = f"its old CA still signs, since {some(others, 10)} must trust the new one"
            fix = (
                f"Have the Peer {member.name} above applied there, or give that cluster's "
                "--context, and run this again. Remove a member that is gone for good with "
                "`clustermesh-sync leave`."
            )
            yield failure(context, "NeedsPeer", message, fix)
        elif waiting:
            seen = some([f"{name} ({_state(member, name)})" for name in waiting], 10)
            message = f"its old CA still signs, since it has not seen {seen} trust the new one"
            fix = "Repair the connection, and run this again:\n  clustermesh-sync status"
            yield failure(context, "NotTrusted", message, fix)
        elif member.stage not in (Stage.IDLE, Stage.REPLACED):
            message = f"its exporters have not taken the next step in time ({member.stage.value})"
            fix = (
                "Check that they run, and run this again:\n"
                f"  kubectl -n {member.identity.metadata.namespace} "
                "logs deployment/clustermesh-sync-exporter"
            )
            yield failure(context, "Timeout", message, fix)
    for each in plan.writes(members):
        message = f"time ran out before its Peer {each.peer.metadata.name} was updated"
        yield failure(each.holder.context, "Timeout", message, "Run this again.")


def _state(member: Member, name: str) -> str:
    conditions = member.peers[name].status.conditions
    connected = next((each for each in conditions if each.type == CONNECTED), None)
    if connected is None:
        return "no daemon reports on it"
    why = connected.message.partition(".\n")[0]  # the fix follows on the next line
    return "connected" if connected.status == "True" else why or connected.reason


async def _check(cluster: Cluster, namespace: str | None) -> Member:
    member = await _read(cluster, namespace)
    identity = Permission(
        "", "configmaps", ("patch",), IDENTITY, member.identity.metadata.namespace
    )
    await require_rights(
        cluster, [identity, Permission("clustermesh-sync.dev", "peers", ("patch",))]
    )
    return member


async def _read(cluster: Cluster, namespace: str | None) -> Member:
    if (identity := await read_identity(cluster.client, namespace)) is None:
        message = f"it has no ConfigMap {IDENTITY}, so it has not joined a mesh"
        fix = "Check --context and --namespace, or run `clustermesh-sync join` first."
        raise MeshError(failure(cluster.context, "NotJoined", message, fix))
    member = Member(cluster.context, identity, await read_peers(cluster))
    if not member.name or identity.data.signing not in member.authorities:
        message = f"its exporters have published no CA in the ConfigMap {IDENTITY}"
        raise MeshError(failure(cluster.context, "NoCA", message, "Their log says why."))
    return member


async def _annotate(cluster: Cluster, member: Member, value: str | None) -> None:
    # No precondition is needed: a fingerprint that has become outdated starts nothing.
    path = path_of(IDENTITIES, member.identity.metadata.namespace, IDENTITY)
    changes = {"metadata": {"annotations": {ROTATE_ANNOTATION: value}}}
    await cluster.client.request("PATCH", path, changes, content_type=MERGE_PATCH)


async def _write(cluster: Cluster, write: Write, progress: Progress) -> None:
    peer = write.peer
    try:
        await cluster.client.patch(PEERS, peer, replace(peer, spec=replace(peer.spec, ca=write.ca)))
    except ApiError as error:
        if error.outdated:
            return  # the next round reads it again
        raise
    trusted = "both CAs" if len(plan.fingerprints(write.ca)) > 1 else "only the new CA"
    progress(cluster.context, f"its Peer {peer.metadata.name} has {trusted}")
