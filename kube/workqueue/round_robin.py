"""A queue in which peers take turns, so that one peer's backlog does not delay another's work."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class RoundRobin(Generic[K]):
    """One first-in, first-out line of keys for each peer.

    A key may wait in several lines. It leaves all of them when it reaches the front of one.
    """

    def __init__(self) -> None:
        self._lines = OrderedDict[str, OrderedDict[K, None]]()  # the next to be served is first
        self._peers: dict[K, tuple[str, ...]] = {}

    def __len__(self) -> int:
        return len(self._peers)

    def count(self, peer: str) -> int:
        """The number of keys in the peer's line."""
        return len(self._lines.get(peer, ()))

    def put(self, key: K, peers: Iterable[str]) -> None:
        """Adds the key to the line of each of these peers, unless it is already in that line."""
        for peer in peers:
            if peer not in self._lines:
                self._lines[peer] = OrderedDict()
            if key not in self._lines[peer]:
                self._lines[peer][key] = None
                self._peers[key] = (*self._peers.get(key, ()), peer)

    def pop(self) -> tuple[K, str]:
        """Removes the next key, and returns it with the peer whose turn it is."""
        peer, line = next(iter(self._lines.items()))
        self._lines.move_to_end(peer)
        self.remove(key := next(iter(line)))
        return key, peer

    def remove(self, key: K) -> None:
        for peer in self._peers.pop(key):
            del self._lines[peer][key]
            if not self._lines[peer]:
                del self._lines[peer]
