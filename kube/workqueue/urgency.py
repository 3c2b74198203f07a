"""How soon a piece of work must be done, from the event that causes it to the request.

1. The source of an event (an etcd watch or an informer) gives the event an `Urgency`.
2. A work queue serves its keys in that order, and peers take turns within each urgency.
3. While a key is handled, `current_urgency` and `current_peer` hold the key's urgency and peer.
4. The apiserver client reads `current_urgency`, and sends the most urgent waiting request first.
"""

from contextvars import ContextVar
from enum import IntEnum


class Urgency(IntEnum):
    """The priority of a piece of work. A lower value is more urgent."""

    LIVE = 0  # something has just changed
    BATCHED = 1  # the same, but a key is queued as LIVE at most once in each batch period
    RESUMED = 2  # the writes for a key after its first one
    BACKGROUND = 3  # a listing, or a change that affects many keys
    RETRY = 4
    RESYNC = 5

    @classmethod
    def of_remote_change(cls, live: bool) -> "Urgency":
        """The urgency of a changed record in a peer's etcd. `live` means that a watch saw it."""
        return cls.BATCHED if live else cls.BACKGROUND


current_urgency = ContextVar("urgency", default=Urgency.LIVE)
# The peer whose change caused the running work. It is empty for the local cluster.
current_peer = ContextVar("peer", default="")
