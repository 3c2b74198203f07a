"""Answers DNS query packets, from a cache of rendered answers where possible."""

from collections import Counter, OrderedDict
from collections.abc import Callable

from dns.rcode import Rcode
from dns.rdatatype import RdataType

from daemon.features.dns.answers import TYPES, Answer, answer_for
from daemon.features.dns.messages import ID_SIZE, is_worth_keeping, largest_reply, parse, reply_to
from daemon.features.dns.records import WireName
from daemon.features.dns.zone import Zone

_ENTRY_OVERHEAD = 1000  # about how many bytes Python needs for one cache entry
_NO_RECORDS = Answer()  # for a name or type that the zone lacks, which is never cached
_ANSWERED = frozenset((*TYPES, RdataType.ANY))
# An enum is slow to give a member, or a member's name.
_NOERROR, _RESULTS = Rcode.NOERROR, {code: code.name for code in Rcode}

_ReplyKey = tuple[bytes, bool]  # a query after its ID, and whether it came over TCP


class Responder:
    """Turns a query packet into a reply packet, through two caches.

    One cache has a rendered answer for each name, type and transport. The other has whole small
    replies for the names that are asked for again, which saves parsing the query.

    A name's entries are dropped when its records change. The least recently used name is dropped
    when the caches exceed `limit` bytes. Names and types that the zone lacks are not cached.
    """

    def __init__(self, zone: Zone, listed: Callable[[], bool], limit: int = 16 << 20) -> None:
        self.size = 0
        self.records_rendered = 0
        self.counts: Counter[tuple[bool, str]] = Counter()  # by whether over TCP, and the result
        self._zone = zone
        self._listed = listed
        self._limit = limit
        self._answers: OrderedDict[WireName, dict[tuple[int, bool], Answer]] = OrderedDict()
        self._replies: dict[_ReplyKey, tuple[WireName, bytes]] = {}
        self._reply_keys: dict[WireName, list[_ReplyKey]] = {}
        zone.listeners.append(self._drop)

    def respond(self, packet: bytes, tcp: bool) -> bytes | None:
        key = packet[ID_SIZE:], tcp
        if kept := self._replies.get(key):
            name, reply = kept
            self._answers.move_to_end(name)
            self.counts[tcp, "NOERROR"] += 1
            return packet[:ID_SIZE] + reply
        if (query := parse(packet)) is None:
            self.counts[tcp, "dropped"] += 1
            return None
        answer, again = None, query.name in self._answers
        if query.form.refusal:
            code = query.form.refusal
        elif answer := self._answer(query.name, query.form.rdtype, tcp):
            code = _NOERROR
        elif not self._listed() or self._zone.is_unreadable(query.name):
            code = Rcode.SERVFAIL
        else:
            code, answer = Rcode.NXDOMAIN, _NO_RECORDS
        self.counts[tcp, _RESULTS[code]] += 1
        reply = reply_to(packet, query, code, answer, tcp)
        in_zone = answer and answer is not _NO_RECORDS
        if again and in_zone and is_worth_keeping(packet, query, reply):
            self._replies[key] = query.name, reply[ID_SIZE:]
            self._reply_keys.setdefault(query.name, []).append(key)
            self.size += _reply_cost(*self._replies[key])
        while self.size > self._limit:
            self._drop(next(iter(self._answers)))
        return reply

    def _answer(self, name: WireName, rdtype: int, tcp: bool) -> Answer | None:
        """The answer for a name of the zone; None for any other, and until the first listing."""
        if answers := self._answers.get(name):
            self._answers.move_to_end(name)
            if answer := answers.get((rdtype, tcp)):
                return answer
        if not (self._listed() and (found := self._zone.find(name))):
            return None
        if rdtype not in _ANSWERED:
            return _NO_RECORDS
        answer = answer_for(name, rdtype, found, largest_reply(tcp))
        self.records_rendered += len(answer.ends) + answer.additional_count
        self._answers.setdefault(name, {})[rdtype, tcp] = answer
        self.size += _cost(answer)
        return answer

    def _drop(self, name: WireName) -> None:
        if answers := self._answers.pop(name, None):
            self.size -= sum(map(_cost, answers.values()))
            for key in self._reply_keys.pop(name, ()):
                self.size -= _reply_cost(*self._replies.pop(key))


def _reply_cost(name: WireName, reply: bytes) -> int:
    return len(reply) + 2 * len(name) + _ENTRY_OVERHEAD  # the key has the name too


def _cost(answer: Answer) -> int:
    return len(answer.records) + 2 * len(answer.ends) + len(answer.additional) + _ENTRY_OVERHEAD
