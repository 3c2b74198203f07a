"""The interface between wherever peers are configured and the code that connects to them."""

from typing import Protocol

import msgspec

from clustermesh.peers.etcd_config import EtcdConfig


class PeerList(msgspec.Struct, frozen=True):
    """The peers that a source has at one moment."""

    # For each peer's name, how to reach its etcd, or the error that makes its entry unusable.
    peers: dict[str, EtcdConfig | str] = {}
    # Whether a cluster that is not in `names` is known not to be a peer. Only then may its
    # endpoints be removed.
    complete: bool = False
    # The name of every entry, including the ignored ones, since those may be damaged peers.
    names: frozenset[str] = frozenset()
    # What the source had to ignore, each as "problem: fix". If there is no peer, the last one
    # says why.
    warnings: tuple[str, ...] = ()
    # The peers that have joined this cluster, and so publish a member record. None if the source
    # cannot have any.
    members: frozenset[str] | None = None
    # Former members that are known not to be peers any more, even if the list is not complete.
    departed: frozenset[str] = frozenset()
    # For a member whose entry is an error: what to do about it.
    fixes: dict[str, str] = {}


class PeerSource(Protocol):
    """A place where peers are configured, such as Cilium's config directory."""

    @property
    def location(self) -> str:
        """Where a user finds this source, for messages."""

    def list_peers(self) -> PeerList:
        """The current peers. It is called every second, so it must be quick, and never raises."""
