"""Answers packets, from a cache of rendered replies where it can."""

from collections import Counter, OrderedDict
from collections.abc import Callable

from daemon.features.dns.messages import Reply, reply_to
from daemon.features.dns.zone import Zone
from kube.store import Name

_ID_SIZE = 2
_ENTRY_OVERHEAD = 600  # about what Python needs to keep one, in bytes

# A query without its ID, and whether it came over TCP.
_Key = tuple[bytes, bool]


class Responder:
    """Parsing and rendering take far longer than the rest, and most queries differ only by ID.

    A reply is kept until its part of the zone changes, or until it is the least recently used and
    the cache has more than `limit` bytes.
    """

    def __init__(self, zone: Zone, listed: Callable[[], bool], limit: int = 16 << 20) -> None:
        self.size = 0
        self.counts: Counter[tuple[bool, str]] = Counter()  # by whether over TCP, and the result
        self._zone = zone
        self._listed = listed
        self._limit = limit
        self._replies: OrderedDict[_Key, Reply] = OrderedDict()
        self._keys: dict[Name, set[_Key]] = {}
        zone.listeners.append(self._invalidate)

    def respond(self, packet: bytes, tcp: bool) -> bytes | None:
        key = packet[_ID_SIZE:], tcp
        if reply := self._replies.get(key):
            self._replies.move_to_end(key)
        else:
            reply = reply_to(packet, self._zone if self._listed() else None, tcp=tcp)
            if reply and reply.code in ("NOERROR", "NXDOMAIN"):
                self._keep(key, reply)
        self.counts[tcp, reply.code if reply else "dropped"] += 1
        return packet[:_ID_SIZE] + reply.wire[_ID_SIZE:] if reply else None

    def _keep(self, key: _Key, reply: Reply) -> None:
        self._replies[key] = reply
        self._keys.setdefault(reply.scope, set()).add(key)
        self.size += _cost(key, reply)
        while self.size > self._limit:
            self._drop(next(iter(self._replies)))

    def _invalidate(self, scope: Name) -> None:
        for key in tuple(self._keys.get(scope, ())):
            self._drop(key)

    def _drop(self, key: _Key) -> None:
        reply = self._replies.pop(key)
        self.size -= _cost(key, reply)
        self._keys[reply.scope].remove(key)
        if not self._keys[reply.scope]:
            del self._keys[reply.scope]


def _cost(key: _Key, reply: Reply) -> int:
    return len(key[0]) + len(reply.wire) + _ENTRY_OVERHEAD
