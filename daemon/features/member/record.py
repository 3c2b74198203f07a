"""Builds this cluster's member record. It does no I/O."""

from collections.abc import Iterable, Mapping, Sequence

from clustermesh.formats.member import Member, PeerView
from clustermesh.formats.records import MAX_CLUSTERS
from clustermesh.formats.validate import is_cluster_name
from clustermesh.peers.authority import fingerprint
from daemon.local.mesh.admission import Accepted
from daemon.local.mesh.peer import Peer

_LONGEST_STATE = 32


def member_record(
    cluster: str,
    version: str,
    endpoints: Sequence[str],
    peers: Iterable[Peer],
    trusted: Mapping[str, Accepted],
) -> Member:
    """The record of `cluster`, whose listener admits the `trusted` Peers.

    A Peer's name and status can be any text, so what readers would refuse is left out.
    """
    states = {peer.metadata.name: peer.status.state for peer in peers}
    others = sorted(filter(is_cluster_name, states.keys() - {cluster, *trusted}))
    views = {}
    for name in [*trusted, *others][:MAX_CLUSTERS]:
        state = states.get(name, "")
        valid = state.isascii() and state.isprintable() and len(state) <= _LONGEST_STATE
        authorities = trusted[name].authorities if name in trusted else ()
        views[name] = PeerView(state if valid else "", tuple(map(fingerprint, authorities)))
    return Member(version, tuple(endpoints), views)
