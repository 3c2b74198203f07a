"""Turns a DNS query into its reply."""

import random
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import dns.exception
import dns.message
import dns.name
import dns.opcode
import dns.rcode
import dns.rdata
import dns.rdataset
from dns.flags import Flag
from dns.message import Message, MessageSection
from dns.rcode import Rcode
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType
from dns.rdtypes.IN.SRV import SRV
from dns.renderer import Renderer

from daemon.features.dns.records import ZONE, Records, Target
from daemon.features.dns.zone import Zone, scope_of
from kube.store import Name

_TTL = 5  # as CoreDNS gives cluster.local
_HEADER_SIZE, _OPT_SIZE = 12, 11
# The most that goes over UDP without EDNS, over UDP unfragmented, and over TCP.
_PLAIN_SIZE, _EDNS_SIZE, _TCP_SIZE = 512, 1232, 65535
_ORIGIN = dns.name.Name((*ZONE, b""))


class Reply(NamedTuple):
    """A reply, which stays right until the zone changes in `scope`."""

    wire: bytes
    code: str
    scope: Name = ("", "")


def reply_to(packet: bytes, zone: Zone | None, *, tcp: bool) -> Reply | None:
    """None if the packet is no query at all. `zone` is None until it has been listed."""
    query, well_formed = _parse(packet)
    if query is None or query.flags & Flag.QR:  # answering an answer could start a loop
        return None
    if code := _refusal(query, well_formed):
        return _render(query, code, _PLAIN_SIZE)
    if zone is None:
        return _render(query, Rcode.SERVFAIL, _PLAIN_SIZE)

    name = tuple(label.lower() for label in query.question[0].name.labels[:-1])
    size = _TCP_SIZE if tcp else min(max(query.payload, _PLAIN_SIZE), _EDNS_SIZE)
    return _answer(query, zone, zone.find(name), size)._replace(scope=scope_of(name))


def _parse(packet: bytes) -> tuple[Message | None, bool]:
    """The message and True, or else its header, if it has one, and False."""
    if len(packet) < _HEADER_SIZE:
        return None, False
    if len(packet) <= _EDNS_SIZE:  # no query is longer, and parsing takes time
        try:
            return dns.message.from_wire(packet), True
        except dns.exception.DNSException:
            pass
    return dns.message.from_wire(packet[:_HEADER_SIZE], continue_on_error=True), False


def _refusal(query: Message, well_formed: bool) -> Rcode | None:
    if query.opcode() != dns.opcode.QUERY:
        return Rcode.NOTIMP
    if not well_formed or len(query.question) != 1:
        return Rcode.FORMERR
    if query.edns > 0:
        return Rcode.BADVERS
    (question,) = query.question
    transfer = question.rdtype in (RdataType.AXFR, RdataType.IXFR)
    if transfer or question.rdclass != RdataClass.IN or not question.name.is_subdomain(_ORIGIN):
        return Rcode.REFUSED
    return None


def _answer(query: Message, zone: Zone, records: Records | None, size: int) -> Reply:
    kind = query.question[0].rdtype
    if records and kind == RdataType.ANY:
        kind = min(records)  # RFC 8482: one type is enough
    if not records or kind not in records:
        # The SOA tells a cache how long to remember the absence.
        soa = _rdatas(RdataType.SOA, (zone.find(ZONE) or {})[RdataType.SOA])
        return _render(query, Rcode.NXDOMAIN if records is None else Rcode.NOERROR, size, soa=soa)
    # In a random order, so that a truncated answer does not favour the same Pods everywhere.
    data = random.sample(list(records[kind]), len(records[kind]))
    if kind != RdataType.SRV:
        return _render(query, Rcode.NOERROR, size, _rdatas(kind, data))
    # Some resolvers refuse a compressed SRV target, as RFC 2782 lets them. So we compress only
    # what could not be sent whole otherwise.
    targets = [each.name for each in data if isinstance(each, Target)]
    plain_size = sum(len(b".".join(name)) + 20 for name in targets) + _PLAIN_SIZE
    rdatas = _rdatas(kind, data)
    if plain_size <= _TCP_SIZE:
        rdatas = (rdata.to_generic() for rdata in rdatas)
    return _render(query, Rcode.NOERROR, size, rdatas)


def _rdatas(kind: RdataType, data: Iterable[str | Target]) -> Iterator[dns.rdata.Rdata]:
    for each in data:
        if isinstance(each, Target):
            yield SRV(RdataClass.IN, kind, 0, 100, each.port, dns.name.Name((*each.name, b"")))
        else:
            yield _from_text(kind, each)


@lru_cache(maxsize=4096)
def _from_text(kind: RdataType, text: str) -> dns.rdata.Rdata:
    return dns.rdata.from_text(RdataClass.IN, kind, text)


def _render(
    query: Message,
    code: Rcode,
    size: int,
    answers: Iterable[dns.rdata.Rdata] = (),
    soa: Iterable[dns.rdata.Rdata] = (),
) -> Reply:
    """As many records as fit in `size` bytes, with the truncation flag if that is not all."""
    code_flags, edns_flags = dns.rcode.to_flags(code)
    flags = Flag.QR | query.flags & (Flag.RD | Flag.CD) | dns.opcode.to_flags(query.opcode())
    if code in (Rcode.NOERROR, Rcode.NXDOMAIN):
        flags |= Flag.AA
    renderer = Renderer(query.id, flags | code_flags, size)
    renderer.reserve(_OPT_SIZE if query.edns >= 0 else 0)
    for question in query.question[:1]:
        renderer.add_question(question.name, question.rdtype, question.rdclass)
    try:
        for rdata in answers:
            one = dns.rdataset.from_rdata(_TTL, rdata)
            renderer.add_rdataset(MessageSection.ANSWER, query.question[0].name, one)
        for rdata in soa:
            one = dns.rdataset.from_rdata(_TTL, rdata)
            renderer.add_rdataset(MessageSection.AUTHORITY, _ORIGIN, one)
    except dns.exception.TooBig:
        renderer.flags |= Flag.TC
    renderer.release_reserved()
    if query.edns >= 0:
        renderer.add_edns(0, edns_flags, _EDNS_SIZE)
    renderer.write_header()
    return Reply(renderer.get_wire(), code.name)
