"""The drain that a cluster declares for itself, in two annotations of its identity ConfigMap.

The chart and `join` set neither annotation, so an upgrade keeps them.
"""

import string
from typing import NamedTuple
from urllib.parse import quote, unquote

from clustermesh.formats.member import MAX_TEXT, Drain, Member
from daemon.local.mesh.peer import IDENTITY, DrainStatus, Identity
from daemon.runtime.findings import safe
from kube.cache.informer import Informer

# The cluster is drained while this is there. Its value is the reason.
DRAIN_ANNOTATION = "clustermesh-sync.dev/drain"
# `drain` and `undrain` each write a new value, which the peers repeat in their answers.
DRAIN_ID_ANNOTATION = "clustermesh-sync.dev/drain-id"

_UNQUOTED = " " + string.punctuation.replace("%", "")
_CUT = "..."


class Declaration(NamedTuple):
    """What a cluster last said about its own drain. `reason` is None if it is not drained."""

    reason: str | None = None
    id: str = ""

    @property
    def drain(self) -> Drain | None:
        """The member record's field."""
        return None if self.reason is None else Drain(to_record(self.reason))


def of_identity(identities: Informer[Identity], namespace: str) -> Declaration | None:
    """This cluster's declaration. None until the ConfigMap has been read."""
    if not identities.served or identities.unreadable:
        return None
    identity = identities.get(namespace, IDENTITY)
    annotations = identity.metadata.annotations if identity else {}
    reason = annotations.get(DRAIN_ANNOTATION)
    return Declaration(
        reason and from_record(to_record(reason)),
        to_record(annotations.get(DRAIN_ID_ANNOTATION, "")),
    )


def of_member(member: Member) -> Declaration:
    return Declaration(from_record(member.drain.reason) if member.drain else None, member.drain_id)


def of_status(status: DrainStatus | None) -> Declaration:
    if status is None:
        return Declaration()
    return Declaration(status.reason if status.drained else None, status.id)


def to_record(text: str) -> str:
    """Any text as one line that fits a member record: percent-encoded, and cut if it is long."""
    line = " ".join(text[: 10 * MAX_TEXT].split())
    pieces = [quote(character, _UNQUOTED, errors="replace") for character in line]
    if (length := sum(map(len, pieces))) <= MAX_TEXT:
        return "".join(pieces)
    while length > MAX_TEXT - len(_CUT):
        length -= len(pieces.pop())
    return "".join(pieces) + _CUT


def from_record(text: str) -> str:
    """The text that `to_record` was given, with anything unprintable escaped."""
    return safe(unquote(text))
