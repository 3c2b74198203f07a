"""Parses DNS queries, and builds their replies.

dnspython is too slow to do that for each packet. But queries differ in little besides their ID and
name, so it parses each form of query once, and renders each header once.
"""

import re
from bisect import bisect_right
from functools import cache, lru_cache
from typing import NamedTuple

import dns.exception
import dns.name
import dns.opcode
import dns.rcode
import msgspec
from dns.flags import EDNSFlag, Flag
from dns.rcode import Rcode
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType
from dns.renderer import Renderer
from dns.wire import Parser

from daemon.features.dns.answers import AUTHORITY, Answer
from daemon.features.dns.records import LONGEST_NAME, ZONE, WireName

# The largest reply, in bytes: over UDP without EDNS, over UDP without fragments, and over TCP.
_PLAIN_SIZE, _EDNS_SIZE, _TCP_SIZE = 512, 1232, 65535
ID_SIZE, _HEADER_SIZE, _TYPE_AND_CLASS_SIZE = 2, 12, 4
_LONGEST_QUERY = 4096
_MOST_RECORDS = 4  # beside the question, as CoreDNS allows

# As plain numbers, since arithmetic on an enum would double the cost of a reply.
_QR, _AA, _TC, _DO = Flag.QR.value, Flag.AA.value, Flag.TC.value, EDNSFlag.DO.value
_OPCODE = dns.opcode.to_flags(dns.opcode.Opcode.make(15))
_COPIED = _OPCODE | Flag.RD.value | Flag.CD.value

_ANY_LABEL = b"|".join(rb"\x%02x.{%d}" % (size, size) for size in range(1, 64))
_USUAL_QUERY = re.compile(
    rb"""
    ..                                # the ID
    (.. \x00\x01 \x00{5}              # any flags, one question,
        (?:\x00|(\x01)))              # and at most one additional record
    ((?:%b)*? (?i:%b))                # a name in our zone
    (....                             # its type and class
        (?(2) \x00 \x00\x29 .{6}))    # that record is OPT
    (?(2) (..))                       # the length of its options
    """
    % (_ANY_LABEL, re.escape(ZONE.to_digestable())),
    re.DOTALL | re.VERBOSE,
)


class Edns(NamedTuple):
    udp_size: int  # of the largest reply that both sides allow
    version: int
    flags: int


class Form(msgspec.Struct, frozen=True, gc=False):
    """What a reply depends on, besides the query's ID and name. `refusal` is an error's code."""

    flags: int
    refusal: Rcode | None
    rdtype: int = 0
    edns: Edns | None = None


class Query(msgspec.Struct, frozen=True, gc=False):
    """A parsed query. A malformed one has only its form."""

    form: Form
    question: bytes = b""  # as it was spelt
    name: WireName = b""


def parse(packet: bytes) -> Query | None:
    """The query, or None if the packet is not one and must get no reply."""
    if len(packet) <= _LONGEST_QUERY and (match := _USUAL_QUERY.match(packet)):
        before, _, name, after, options_size = match.groups()
        size = match.end() + (int.from_bytes(options_size) if options_size else 0)
        whole = len(packet) == size and len(name) <= LONGEST_NAME
        if whole and (form := _form(before, after, options_size is not None)):
            # No label is so long that its length is a letter.
            return Query(form, name + after[:_TYPE_AND_CLASS_SIZE], name.lower())
    return parse_slowly(packet)


@lru_cache(maxsize=1024)
def _form(before: bytes, after: bytes, edns: bool) -> Form | None:
    """The form of queries that have these bytes around a name of ours, unless they are refused."""
    no_options = bytes(2) if edns else b""
    query = parse_slowly(bytes(ID_SIZE) + before + ZONE.to_digestable() + after + no_options)
    return query.form if query and not query.form.refusal else None


def parse_slowly(packet: bytes) -> Query | None:
    """Does what `parse` does, with dnspython alone."""
    if len(packet) < _HEADER_SIZE:
        return None
    parser = Parser(packet)
    _, flags, questions, *records = parser.get_struct("!6H")
    if flags & _QR:  # answering an answer could start a loop
        return None
    if flags & _OPCODE:
        return Query(Form(flags, Rcode.NOTIMP))
    if questions != 1 or sum(records) > _MOST_RECORDS or len(packet) > _LONGEST_QUERY:
        return Query(Form(flags, Rcode.FORMERR))
    try:
        name = parser.get_name(decompress=False)
        rdtype, rdclass = parser.get_struct("!HH")
        question = packet[_HEADER_SIZE : parser.current]
        edns = _edns(parser, sum(records))
    except dns.exception.DNSException:
        return Query(Form(flags, Rcode.FORMERR))
    form = Form(flags, _refusal(name, rdtype, rdclass, edns), rdtype, edns)
    return Query(form, question, question[:-_TYPE_AND_CLASS_SIZE].lower())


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
            edns = Edns(min(max(payload, _PLAIN_SIZE), _EDNS_SIZE), version, flags)
    if parser.remaining():
        raise dns.exception.FormError
    return edns


def _refusal(name: dns.name.Name, rdtype: int, rdclass: int, edns: Edns | None) -> Rcode | None:
    """The error code for a query that we refuse; None for an ordinary query about our zone."""
    if edns and edns.version:
        return Rcode.BADVERS
    transfer = rdtype in (RdataType.AXFR, RdataType.IXFR)
    if transfer or rdclass != RdataClass.IN or not name.is_subdomain(ZONE):
        return Rcode.REFUSED
    return None


def is_worth_keeping(packet: bytes, query: Query, reply: bytes) -> bool:
    """Whether the reply is small, and the same packet is likely to come again with another ID.

    A packet with a cookie, or with its name in random case, is not.
    """
    return (
        len(reply) <= _PLAIN_SIZE
        and len(packet) <= _HEADER_SIZE + len(query.question) + len(_opt(0))
        and query.question.startswith(query.name)
    )


def largest_reply(tcp: bool) -> int:
    return _TCP_SIZE if tcp else _EDNS_SIZE


def reply_to(packet: bytes, query: Query, code: Rcode, answer: Answer | None, tcp: bool) -> bytes:
    """Builds the reply packet, truncated to the client's size limit. An error has no `answer`."""
    form, question = query.form, query.question
    flags, edns_flags = _code_flags(code)
    flags |= _QR | form.flags & _COPIED
    edns = form.edns
    opt = _opt(edns_flags | edns.flags & _DO) if edns else b""
    records = authority = additional = b""
    count = additional_count = 0
    if answer is not None:
        flags |= _AA
        records, count = answer.records, len(answer.ends)
        room = _TCP_SIZE if tcp else edns.udp_size if edns else _PLAIN_SIZE
        room -= _HEADER_SIZE + len(question) + len(opt)
        if len(records) > room or not answer.complete:
            flags |= _TC
            count = bisect_right(answer.ends, room)
            records = records[: answer.ends[count - 1]] if count else b""
        elif not count:
            authority = AUTHORITY
        elif len(records) + len(answer.additional) <= room:
            additional, additional_count = answer.additional, answer.additional_count
    header = _header(flags, bool(question), count, bool(authority), additional_count + bool(opt))
    return b"".join((packet[:ID_SIZE], header, question, records, authority, additional, opt))


_code_flags = cache(dns.rcode.to_flags)


@lru_cache(maxsize=1024)
def _header(flags: int, *counts: int) -> bytes:
    """A header after its ID, with that many entries in each section."""
    renderer = Renderer(0, flags)
    renderer.counts = list(counts)
    renderer.write_header()
    return renderer.output.getvalue()[ID_SIZE:]


@cache
def _opt(flags: int) -> bytes:
    renderer = Renderer(0)
    renderer.add_edns(0, flags, _EDNS_SIZE)
    return renderer.output.getvalue()[_HEADER_SIZE:]
