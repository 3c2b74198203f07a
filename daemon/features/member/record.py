"""Builds this cluster's member record. It does no I/O."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from clustermesh.formats.member import MAX_BYTES, MAX_SPARED, Member, PeerView, encode_member
from clustermesh.formats.records import MAX_CLUSTERS
from clustermesh.formats.validate import is_cluster_name
from clustermesh.peers.authority import fingerprint
from daemon.local.mesh.admission import Accepted
from daemon.local.mesh.drain import Declaration, to_record
from daemon.local.mesh.peer import Peer, PeerStatus

_LONGEST_WORD = 32


def member_record(
    cluster: str,
    version: str,
    endpoints: Sequence[str],
    peers: Iterable[Peer],
    trusted: Mapping[str, Accepted],
    declared: Declaration,
) -> Member:
    """The record of `cluster`, whose listener admits the `trusted` Peers.

    A Peer's name and status can be any text, so what readers would refuse is left out.
    """
    statuses = {peer.metadata.name: peer.status for peer in peers}
    others = sorted(filter(is_cluster_name, statuses.keys() - {cluster, *trusted}))
    views = {}
    for name in [*trusted, *others][:MAX_CLUSTERS]:
        authorities = trusted[name].authorities if name in trusted else ()
        views[name] = _view(statuses.get(name, PeerStatus()), tuple(map(fingerprint, authorities)))
    record = Member(version, tuple(endpoints), views, drain=declared.drain, drain_id=declared.id)
    if len(encode_member(record)) <= MAX_BYTES // 2:  # the caller adds to it
        return record
    return replace(record, peers={name: replace(view, spared=()) for name, view in views.items()})


def _view(status: PeerStatus, trusts: tuple[str, ...]) -> PeerView:
    view = PeerView(_word(status.state), trusts, _word(status.pods))
    if not ((drain := status.drain) and drain.applied):
        return view
    return replace(
        view,
        drained=drain.drained,
        drain_id=_word(drain.id),
        spared_services=drain.spared_services,
        spared=tuple(map(to_record, drain.spared[:MAX_SPARED])),
    )


def _word(text: str) -> str:
    return text if text.isascii() and text.isprintable() and len(text) <= _LONGEST_WORD else ""
