"""Declares or ends a joined cluster's own drain, and waits for its peers' answers.

Only that cluster's apiserver is used. Its daemon copies each peer's answer from the peer's member
record into the Peer's status.
"""

import asyncio
import math
import secrets
import time
from collections.abc import Callable
from typing import NamedTuple

from daemon.admin.mesh.peers import read_identity
from daemon.admin.modes import ModeError
from daemon.diagnostics.known_peers import is_own_entry
from daemon.local.mesh.drain import DRAIN_ANNOTATION, DRAIN_ID_ANNOTATION
from daemon.local.mesh.peer import (
    CONNECTED,
    IDENTITIES,
    IDENTITY,
    MUTUAL,
    PEERS,
    DrainStatus,
    Identity,
    Peer,
)
from daemon.runtime.findings import some
from kube.api.client import MERGE_PATCH, Client, path_of
from kube.api.decoding import decode_object
from kube.errors import ApiError

_POLL_PERIOD = 0.2


class Answer(NamedTuple):
    """One cluster's answer. Without a `report`, `obstacle` says why, if that is known."""

    cluster: str
    report: DrainStatus | None = None
    obstacle: str = ""


async def own_identity(client: Client, cluster: str, namespace: str | None) -> Identity | None:
    """The identity ConfigMap, if the client's cluster is joined under that name."""
    try:
        identity = await read_identity(client, namespace)
    except ApiError as error:
        # Whoever only sets PeerPolicies needs no right to it.
        if error.code != 403 or await is_own_entry(client, cluster):
            raise
        return None
    return identity if identity and identity.data.name == cluster else None


def is_drained(identity: Identity) -> bool:
    return DRAIN_ANNOTATION in identity.metadata.annotations


def has_declared(identity: Identity) -> bool:
    """Whether the cluster was ever drained. Some peer may not have heard of that drain's end."""
    return is_drained(identity) or bool(_id_of(identity))


async def declare(
    client: Client, identity: Identity, drained: bool, reason: str | None
) -> Identity:
    """Writes the declaration with a new ID. Without a `reason`, a drain keeps the one it has."""
    if reason is None:
        reason = identity.metadata.annotations.get(DRAIN_ANNOTATION, "")
    annotations = {
        DRAIN_ANNOTATION: reason if drained else None,
        DRAIN_ID_ANNOTATION: secrets.token_hex(6),
    }
    path = path_of(IDENTITIES, identity.metadata.namespace, IDENTITY)
    patch = {"metadata": {"annotations": annotations}}
    written = await client.request("PATCH", path, patch, content_type=MERGE_PATCH)
    return decode_object(written, Identity)


async def answers(client: Client, identity: Identity) -> list[Answer]:
    """Each Peer's answer to the identity's declaration. The cluster's own entry is one of them."""
    peers, _ = await client.list_all(PEERS)
    return [answer_of(peer, identity) for peer in peers]


def answer_of(peer: Peer, identity: Identity) -> Answer:
    name, own, seen = peer.metadata.name, identity.data.name, peer.status.seen
    report = peer.status.drain if name == own else seen and seen.drain
    wanted = _id_of(identity), is_drained(identity)
    if report and report.applied and (report.id, report.drained) == wanted:
        return Answer(name, report)
    if not peer.status.state:
        return Answer(name, obstacle=f"no daemon of {own} has reported on it")
    failed = {each.type: each for each in peer.status.conditions if each.status != "True"}
    if CONNECTED in failed:
        return Answer(name, obstacle=f"{own} cannot read it ({failed[CONNECTED].reason})")
    if MUTUAL in failed:
        return Answer(name, obstacle=failed[MUTUAL].message.partition(".\n")[0])
    if name != own and not (seen and seen.pods):  # an older CRD drops these fields
        where = name if peer.status.pods else own
        return Answer(name, obstacle=f"the CRDs or the chart in {where} need an upgrade")
    return Answer(name)


async def wait_for_answers(
    client: Client, written: Identity, timeout: float, on_waiting: Callable[[str], None]
) -> list[Answer]:
    """Returns once every cluster has answered, or after `timeout` unless that is 0.

    `on_waiting` is called with each new cause of delay. Raises ModeError.
    """
    deadline, reported = time.monotonic() + (timeout or math.inf), ""
    while True:
        found = await answers(client, written)
        awaited = [each for each in found if not each.report]
        if not awaited or time.monotonic() > deadline:
            return found
        now = await client.get(IDENTITIES, written.metadata.namespace, IDENTITY)
        if now is None or (_id_of(now), is_drained(now)) != (_id_of(written), is_drained(written)):
            raise ModeError("someone else has drained or undrained this cluster meanwhile")
        names = [e.cluster + (f" ({e.obstacle})" if e.obstacle else "") for e in awaited]
        if (cause := f"no answer yet from {some(names)}") != reported:
            on_waiting(reported := cause)
        await asyncio.sleep(_POLL_PERIOD)


def _id_of(identity: Identity) -> str:
    return identity.metadata.annotations.get(DRAIN_ID_ANNOTATION, "")
