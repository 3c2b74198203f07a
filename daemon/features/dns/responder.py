"""Answers packets, from a cache of rendered answers where it can."""

from collections import Counter, OrderedDict
from collections.abc import Callable

from dns.rcode import Rcode
from dns.rdatatype import RdataType

from daemon.features.dns.answers import TYPES, Answer, answer_for
from daemon.features.dns.messages import Query, largest_reply, parse, refusal, reply_to
from daemon.features.dns.records import Labels
from daemon.features.dns.zone import Zone

_ENTRY_OVERHEAD = 1000  # about what Python needs to keep one, in bytes
_NO_RECORDS = Answer()
_ANSWERED = frozenset((*TYPES, RdataType.ANY))


class Responder:
    """Keeps one answer for each name, type and transport, which serves every form of the question.

    A name's answers are kept until it changes, or until it is the least recently used and the cache
    has more than `limit` bytes. Names and types that the zone lacks take no room.
    """

    def __init__(self, zone: Zone, listed: Callable[[], bool], limit: int = 16 << 20) -> None:
        self.size = 0
        self.counts: Counter[tuple[bool, str]] = Counter()  # by whether over TCP, and the result
        self._zone = zone
        self._listed = listed
        self._limit = limit
        self._answers: OrderedDict[Labels, dict[tuple[int, bool], Answer]] = OrderedDict()
        zone.listeners.append(self._drop)

    def respond(self, packet: bytes, tcp: bool) -> bytes | None:
        if (query := parse(packet)) is None:
            self.counts[tcp, "dropped"] += 1
            return None
        code, answer = self._resolve(query, tcp)
        self.counts[tcp, code.name] += 1
        return reply_to(query, code, answer, tcp)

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
            while self.size > self._limit:
                self._drop(next(iter(self._answers)))
        return Rcode.NOERROR, answer

    def _drop(self, name: Labels) -> None:
        self.size -= sum(map(_cost, self._answers.pop(name, {}).values()))


def _cost(answer: Answer) -> int:
    return len(answer.records) + 2 * len(answer.ends) + len(answer.additional) + _ENTRY_OVERHEAD
