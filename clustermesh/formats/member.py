"""The member record, in which a cluster says how to reach it and how it sees each peer.

It is JSON. A reader ignores the fields that it does not know, so that later versions can add some.
"""

from typing import Annotated

import msgspec

from clustermesh.formats.records import MAX_CLUSTERS, RecordError
from clustermesh.formats.validate import escaped

MAX_BYTES = 256 * 1024
MAX_ENDPOINTS = 8
MAX_AUTHORITIES = 4
MAX_PROBE_ADDRESSES = 8
MAX_SPARED = 10
MAX_TEXT = 300

_Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT, pattern=r"^[ -~]*\Z")]
_Fingerprint = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]


class PeerView(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a cluster sees one of its peers."""

    state: _Text = ""  # as `status` shows it; empty if no daemon reads the peer
    # The fingerprints of that peer's CAs which this cluster trusts.
    trusts: Annotated[tuple[_Fingerprint, ...], msgspec.Meta(max_length=MAX_AUTHORITIES)] = ()
    pods: _Text = ""  # the verdict on that peer's Pod network; empty if no daemon has one
    drained: bool = False  # the drain that the peer has declared is in this cluster's slices
    drain_id: _Text = ""  # the peer's `Member.drain_id`, once the slices show what it stands for
    # The Services that still use the drained peer: how many, and the first few.
    spared_services: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0
    spared: Annotated[tuple[_Text, ...], msgspec.Meta(max_length=MAX_SPARED)] = ()


class Drain(msgspec.Struct, frozen=True, omit_defaults=True):
    """A cluster's request that its peers send it no traffic."""

    reason: _Text = ""  # percent-encoded UTF-8


class Member(msgspec.Struct, frozen=True, omit_defaults=True):
    """One cluster's member record. Its text is printable ASCII."""

    version: _Text = ""
    endpoints: Annotated[tuple[_Text, ...], msgspec.Meta(max_length=MAX_ENDPOINTS)] = ()
    peers: Annotated[dict[_Text, PeerView], msgspec.Meta(max_length=MAX_CLUSTERS)] = {}
    probes: Annotated[tuple[_Text, ...], msgspec.Meta(max_length=MAX_PROBE_ADDRESSES)] = ()
    drain: Drain | None = None
    drain_id: _Text = ""  # it changes with each drain, and with each end of one


def member_key(cluster: str) -> str:
    return f"clustermesh-sync/member/{cluster}"


def encode_member(member: Member) -> bytes:
    return msgspec.json.encode(member, order="deterministic")


def decode_member(value: bytes) -> Member:
    """Raises RecordError."""
    if len(value) > MAX_BYTES:
        raise RecordError(f"it is larger than {MAX_BYTES // 1024} KiB")
    try:
        return msgspec.json.decode(value, type=Member)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RecordError(escaped(str(error), 200)) from error
