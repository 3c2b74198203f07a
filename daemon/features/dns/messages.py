"""Parses DNS queries, and builds their replies."""

import re
from bisect import bisect_right
from functools import cache
from typing import NamedTuple

import dns.exception
import dns.opcode
import dns.rcode
from dns.flags import EDNSFlag, Flag
from dns.rcode import Rcode
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType
from dns.renderer import Renderer
from dns.wire import Parser

from daemon.features.dns.answers import AUTHORITY, Answer
from daemon.features.dns.records import ZONE, Labels

# The largest reply, in bytes: over UDP without EDNS, over UDP without fragments, and over TCP.
_PLAIN_SIZE, _EDNS_SIZE, _TCP_SIZE = 512, 1232, 65535
_HEADER_SIZE = 12
_LONGEST_QUERY = 4096
_MOST_RECORDS = 4  # beside the question, as CoreDNS allows

# As plain numbers, since arithmetic on an enum would double the cost of a reply.
_QR, _AA, _TC, _DO = Flag.QR.value, Flag.AA.value, Flag.TC.value, EDNSFlag.DO.value
_OPCODE = dns.opcode.to_flags(dns.opcode.Opcode.make(15))
_COPIED = _OPCODE | Flag.RD.value | Flag.CD.value

_USUAL_QUERY = re.compile(
    rb"""
    ..                                # the ID
    ([\x00\x01] [\x00\x10\x20\x30])   # no flag but RD, CD and AD
    \x00\x01 \x00{5} (?:\x00|(\x01))  # one question, and at most one additional record
    ([^\x00]+ \x00) (....)            # the name; its type and class
    (?(2) \x00 \x00\x29 ..            # that record is OPT, with any payload size,
        \x00\x00 ([\x00\x80]) \x00    # version 0, and no flag but DO
        (..))                         # the length of its options
    """,
    re.DOTALL | re.VERBOSE,
)

# A usual query's flags, its name in lower case, its type and class, and its EDNS flags if any.
ReplyKey = tuple[bytes, bytes, bytes, bytes | None]


class Edns(NamedTuple):
    payload: int
    version: int
    flags: int


class Query(NamedTuple):
    """The parts of a query that its reply depends on. A malformed one has only ID and flags."""

    id: int
    flags: int
    question: bytes = b""  # as it was spelt
    name: Labels = ()
    rdtype: int = 0
    rdclass: int = 0
    edns: Edns | None = None


def reply_key(packet: bytes) -> ReplyKey | None:
    """The key under which the packet's reply is cached; None if the query has an unusual form.

    The key has everything that a small reply depends on, except the ID and the letter case. The
    name is not validated, because a reply is cached only after `parse` has accepted a packet with
    that key.
    """
    if len(packet) > _LONGEST_QUERY or not (match := _USUAL_QUERY.match(packet)):
        return None
    flags, _, name, kind, edns_flags, options_size = match.groups()
    if len(packet) - match.end() != (int.from_bytes(options_size) if options_size else 0):
        return None
    return flags, name.lower(), kind, edns_flags  # no label is so long that its length is a letter


def is_small(query: Query, answer: Answer) -> bool:
    """Whether the whole reply fits in 512 bytes, so that it is the same for every client."""
    size = _HEADER_SIZE + len(query.question) + len(answer.records) + len(answer.additional)
    return answer.complete and size + len(_opt(0)) <= _PLAIN_SIZE


def reuse(reply: bytes, packet: bytes, key: ReplyKey) -> bytes:
    """Adapts a cached reply to this packet, by copying in its ID and its spelling of the name."""
    end = _HEADER_SIZE + len(key[1])
    return b"".join((packet[:2], reply[2:_HEADER_SIZE], packet[_HEADER_SIZE:end], reply[end:]))


def parse(packet: bytes) -> Query | None:
    """The query, or None if the packet is not one and must get no reply."""
    if len(packet) < _HEADER_SIZE:
        return None
    parser = Parser(packet)
    id_, flags, questions, *records = parser.get_struct("!6H")
    if flags & _QR:  # answering an answer could start a loop
        return None
    too_long = sum(records) > _MOST_RECORDS or len(packet) > _LONGEST_QUERY
    if flags & _OPCODE or questions != 1 or too_long:
        return Query(id_, flags)
    try:
        name = tuple(map(bytes.lower, parser.get_name(decompress=False).labels[:-1]))
        rdtype, rdclass = parser.get_struct("!HH")
        question = packet[_HEADER_SIZE : parser.current]
        return Query(id_, flags, question, name, rdtype, rdclass, _edns(parser, sum(records)))
    except dns.exception.DNSException:
        return Query(id_, flags)


def _edns(parser: Parser, records: int) -> Edns | None:
    """Finds the OPT record among those after the question.

    dns.message would also decode each of its options, which we do not use, and a query can have
    hundreds.
    """
    edns = None
    for _ in range(records):
        parser.get_name(decompress=True)
        rdtype, payload, _, version, flags = parser.get_struct("!HHBBH")
        parser.get_counted_bytes(2)
        if rdtype == RdataType.OPT:
            if edns:
                raise dns.exception.FormError
            edns = Edns(payload, version, flags)
    if parser.remaining():
        raise dns.exception.FormError
    return edns


def refusal(query: Query) -> Rcode | None:
    """The error code for a query that we refuse; None for an ordinary query about our zone."""
    if query.flags & _OPCODE:
        return Rcode.NOTIMP
    if not query.question:
        return Rcode.FORMERR
    if query.edns and query.edns.version:
        return Rcode.BADVERS
    transfer = query.rdtype in (RdataType.AXFR, RdataType.IXFR)
    if transfer or query.rdclass != RdataClass.IN or query.name[-len(ZONE) :] != ZONE:
        return Rcode.REFUSED
    return None


def largest_reply(tcp: bool) -> int:
    return _TCP_SIZE if tcp else _EDNS_SIZE


def reply_to(query: Query, code: Rcode, answer: Answer | None, tcp: bool) -> bytes:
    """Builds the reply packet, truncated to the client's size limit. An error has no `answer`."""
    code_flags, edns_flags = _code_flags(code)
    opt = _opt(edns_flags | query.edns.flags & _DO) if query.edns else b""
    renderer = Renderer(query.id, _QR | query.flags & _COPIED | code_flags)
    records = authority = additional = b""
    count = additional_count = 0
    if answer is not None:
        payload = max(query.edns.payload if query.edns else 0, _PLAIN_SIZE)
        size = _TCP_SIZE if tcp else min(payload, _EDNS_SIZE)
        room = size - _HEADER_SIZE - len(query.question) - len(opt)
        count = bisect_right(answer.ends, room)
        records = answer.records[: answer.ends[count - 1]] if count else b""
        renderer.flags |= _AA
        if count < len(answer.ends) or not answer.complete:
            renderer.flags |= _TC
        elif not count:
            authority = AUTHORITY
        elif len(records) + len(answer.additional) <= room:
            additional, additional_count = answer.additional, answer.additional_count
    renderer.output.writelines((query.question, records, authority, additional, opt))
    renderer.counts = [bool(query.question), count, bool(authority), additional_count + bool(opt)]
    renderer.write_header()
    return renderer.output.getvalue()


_code_flags = cache(dns.rcode.to_flags)


@cache
def _opt(flags: int) -> bytes:
    renderer = Renderer(0)
    renderer.add_edns(0, flags, _EDNS_SIZE)
    return renderer.output.getvalue()[_HEADER_SIZE:]
