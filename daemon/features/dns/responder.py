"""Answers DNS query packets, from a cache of rendered answers where possible."""

from collections import Counter, OrderedDict
from collections.abc import Callable

from dns.rcode import Rcode
from dns.rdatatype import RdataType

from daemon.features.dns.answers import TYPES, Answer, answer_for
from daemon.features.dns.messages import (
    Query,
    ReplyKey,
    is_small,
    largest_reply,
    parse,
    refusal,
    reply_key,
    reply_to,
    reuse,
)
from daemon.features.dns.records import Labels
from daemon.features.dns.zone import Zone

_ENTRY_OVERHEAD = 1000  # about how many bytes Python needs for one cache entry
_NO_RECORDS = Answer()  # for a name or type that the zone lacks, which is never cached
_ANSWERED = frozenset((*TYPES, RdataType.ANY))


class Responder:
    """Turns a query packet into a reply packet, through two caches.

    One cache has a rendered answer for each name, type and transport. The other has whole small UDP
    replies, which saves parsing the query.

    A name's entries are dropped when its records change. The least recently used name is dropped
    when the caches exceed `limit` bytes. Names and types that the zone lacks are not cached.
    """

    def __init__(self, zone: Zone, listed: Callable[[], bool], limit: int = 16 << 20) -> None:
        self.size = 0
        self.counts: Counter[tuple[bool, str]] = Counter()  # by whether over TCP, and the result
        self._zone = zone
        self._listed = listed
        self._limit = limit
        self._answers: OrderedDict[Labels, dict[tuple[int, bool], Answer]] = OrderedDict()
        self._replies: dict[ReplyKey, tuple[Labels, bytes]] = {}
        self._reply_keys: dict[Labels, list[ReplyKey]] = {}
        zone.listeners.append(self._drop)

    def respond(self, packet: bytes, tcp: bool) -> bytes | None:
        key = None if tcp else reply_key(packet)
        if key and (kept := self._replies.get(key)):
            name, reply = kept
            self._answers.move_to_end(name)
            self.counts[False, "NOERROR"] += 1
            return reuse(reply, packet, key)
        if (query := parse(packet)) is None:
            self.counts[tcp, "dropped"] += 1
            return None
        code, answer = self._resolve(query, tcp)
        self.counts[tcp, code.name] += 1
        reply = reply_to(query, code, answer, tcp)
        if key and answer and answer is not _NO_RECORDS and is_small(query, answer):
            self._replies[key] = query.name, reply
            self._reply_keys.setdefault(query.name, []).append(key)
            self.size += _reply_cost(query.name, reply)
        while self.size > self._limit:
            self._drop(next(iter(self._answers)))
        return reply

    def _resolve(self, query: Query, tcp: bool) -> tuple[Rcode, Answer | None]:
        if code := refusal(query):
            return code, None
        if not self._listed():
            return Rcode.SERVFAIL, None
        if not (found := self._zone.find(query.name)):
            if self._zone.is_unreadable(query.name):
                return Rcode.SERVFAIL, None
            return Rcode.NXDOMAIN, _NO_RECORDS
        if query.rdtype not in _ANSWERED:
            return Rcode.NOERROR, _NO_RECORDS
        answers = self._answers.setdefault(query.name, {})
        self._answers.move_to_end(query.name)
        if (answer := answers.get((query.rdtype, tcp))) is None:
            answer = answer_for(query.name, query.rdtype, found, largest_reply(tcp))
            answers[query.rdtype, tcp] = answer
            self.size += _cost(answer)
        return Rcode.NOERROR, answer

    def _drop(self, name: Labels) -> None:
        self.size -= sum(map(_cost, self._answers.pop(name, {}).values()))
        for key in self._reply_keys.pop(name, ()):
            self.size -= _reply_cost(*self._replies.pop(key))


def _reply_cost(name: Labels, reply: bytes) -> int:
    return len(reply) + 2 * sum(map(len, name)) + _ENTRY_OVERHEAD  # the key has the name too


def _cost(answer: Answer) -> int:
    return len(answer.records) + 2 * len(answer.ends) + len(answer.additional) + _ENTRY_OVERHEAD
