"""Renders the DNS records that answer a question, independent of the client and letter case.

Rendering with dnspython is the slowest step, so each record is rendered once and cached. A rendered
record is valid anywhere in any reply, because its only compression pointer is to the question's
name.
"""

import heapq
import io
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import dns.name
import dns.rdata
import dns.rdataset
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType
from dns.rdtypes.IN.SRV import SRV

from daemon.features.dns.records import ZONE, Host, Labels, Records
from daemon.features.dns.zone import VERSION_NAME

# The record types that we serve. As RFC 8482 allows, ANY gets the first one that the name has.
TYPES = (RdataType.A, RdataType.AAAA, RdataType.SRV, RdataType.SOA, RdataType.TXT)

_TTL = 5  # as CoreDNS gives cluster.local
# How many rendered records are kept. Each of the three caches stays under 16 MiB.
_KEPT_ADDRESSES, _KEPT_WITH_NAMES = 49152, 12288
_QUESTION = dns.name.from_text("q.")  # stands for any name that is asked for
_QUESTION_OFFSET = 12


class Answer(NamedTuple):
    """The rendered answer and additional sections of a reply.

    `ends` has the offset at which each record ends, so that `records` can be cut to fit a smaller
    reply.
    """

    records: bytes = b""
    ends: Sequence[int] = ()
    complete: bool = True
    additional: bytes = b""
    additional_count: int = 0


def answer_for(name: Labels, kind: int, found: Sequence[Records], size: int) -> Answer:
    """Renders as many of the name's records of that type as fit in `size` bytes, and no more."""
    if kind == RdataType.ANY:
        answers = (answer_for(name, each, found, size) for each in TYPES)
        return next((each for each in answers if each.records), Answer())
    if kind == RdataType.SRV:
        return _services(found, size)
    if kind in (RdataType.A, RdataType.AAAA):
        # In the order of their hashes, which each process salts anew. So a truncated answer is a
        # fair sample of the Pods, differs between replicas, and is nearly the same after a change.
        lists = (each.ipv4 if kind == RdataType.A else each.ipv6 for each in found)
        merged = heapq.merge(*filter(None, lists), key=hash)
        return _fill((_address(address) for address, _ in groupby(merged)), size)
    return _fill(_FIXED.get((name, kind), ()), size)


def records_rendered() -> int:
    """The number of records rendered since the start, for a metric."""
    return sum(each.cache_info().misses for each in (_address, _target_address, _service))


def _services(found: Sequence[Records], size: int) -> Answer:
    """Renders SRV records, and adds their targets' addresses if all of those fit."""
    answer = _fill(
        (
            _service(port, name)
            for name, _, ports in _targets(found)
            for port in sorted(set().union(*ports))
        ),
        size,
    )
    if not answer.complete:
        return answer
    additional = _fill(
        (
            _target_address(address, name)
            for name, hosts, _ in _targets(found)
            for address in sorted({each for host in hosts for each in host.addresses})
        ),
        size - len(answer.records),
    )
    if not additional.complete:
        return answer
    return answer._replace(additional=additional.records, additional_count=len(additional.ends))


def _targets(
    found: Sequence[Records],
) -> Iterator[tuple[Labels, tuple[Host, ...], tuple[tuple[int, ...], ...]]]:
    """Yields each SRV target once: its name, and its host and ports from each slice."""

    def pairs(records: Records) -> Iterator[tuple[Host, tuple[int, ...]]]:
        return ((host, records.ports) for host in records.hosts)

    lists = (pairs(each) for each in found if each.ports)
    merged = heapq.merge(*lists, key=lambda pair: hash(pair[0].name))
    for name, group in groupby(merged, key=lambda pair: pair[0].name):
        hosts, ports = zip(*group, strict=True)
        yield name, hosts, ports


def _fill(records: Iterable[bytes], size: int) -> Answer:
    wire, ends = bytearray(), array("H")
    for record in records:
        if len(wire) + len(record) > size:
            return Answer(bytes(wire), ends, complete=False)
        wire += record
        ends.append(len(wire))
    return Answer(bytes(wire), ends)


@lru_cache(maxsize=_KEPT_ADDRESSES)
def _address(packed: bytes) -> bytes:
    return _render(_address_data(packed))


@lru_cache(maxsize=_KEPT_WITH_NAMES)
def _target_address(packed: bytes, target: Labels) -> bytes:
    return _render(_address_data(packed), target)


def _address_data(packed: bytes) -> dns.rdata.Rdata:
    kind = RdataType.A if len(packed) == 4 else RdataType.AAAA
    return dns.rdata.GenericRdata(RdataClass.IN, kind, packed)


@lru_cache(maxsize=_KEPT_WITH_NAMES)
def _service(port: int, target: Labels) -> bytes:
    return _render(SRV(RdataClass.IN, RdataType.SRV, 0, 100, port, _absolute(target)))


def _render(rdata: dns.rdata.Rdata, owner: Labels | None = None) -> bytes:
    """Renders one record in wire format. Without `owner`, its name is that of the question."""
    # As generic data, its own names are not compressed. RFC 2782 forbids that for an SRV target.
    wire, record = io.BytesIO(), dns.rdataset.from_rdata(_TTL, rdata.to_generic())
    if owner is None:
        record.to_wire(_QUESTION, wire, {_QUESTION: _QUESTION_OFFSET}, want_shuffle=False)
    else:
        record.to_wire(_absolute(owner), wire, want_shuffle=False)
    return wire.getvalue()


def _absolute(name: Labels) -> dns.name.Name:
    return dns.name.Name((*name, b""))


_SOA = dns.rdata.from_text(
    "IN", "SOA", f"clusterset.local. hostmaster.clusterset.local. 1 7200 1800 86400 {_TTL}"
)
# The server's own records: the SOA, and the version of the specification that it follows.
_FIXED: dict[tuple[Labels, int], list[bytes]] = {
    (ZONE, RdataType.SOA): [_render(_SOA)],
    (VERSION_NAME, RdataType.TXT): [_render(dns.rdata.from_text("IN", "TXT", "1.0.0"))],
}
# In a reply without records, this tells a cache how long to remember the absence.
AUTHORITY = _render(_SOA, ZONE)
