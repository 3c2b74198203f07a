"""Renders the DNS records that answer a question, independent of the client and letter case.

dnspython is too slow to render each record. So it renders one of each form, and the others differ
from that only in their last bytes: an address or a name. A rendered record is valid anywhere in any
reply, because its only compression pointer is to the question's name.
"""

import heapq
import io
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain, groupby, islice

import dns.name
import dns.rdata
import dns.rdataset
import msgspec
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType
from dns.rdtypes.IN.SRV import SRV

from daemon.features.dns.records import VERSION_NAME, ZONE, Host, Records, WireName

# The record types that we serve. As RFC 8482 allows, ANY gets the first one that the name has.
TYPES = (RdataType.A, RdataType.AAAA, RdataType.SRV, RdataType.SOA, RdataType.TXT)

_TTL = 5  # as CoreDNS gives cluster.local
_ADDRESS_TYPES = {4: RdataType.A, 16: RdataType.AAAA}  # by the size of an address
_QUESTION = dns.name.from_text("q.")  # stands for any name that is asked for
_QUESTION_OFFSET = 12


class Answer(msgspec.Struct, frozen=True, gc=False):
    """The rendered answer and additional sections of a reply.

    `ends` has the offset at which each record ends, so that `records` can be cut to fit a smaller
    reply.
    """

    records: bytes = b""
    ends: Sequence[int] = ()
    complete: bool = True
    additional: bytes = b""
    additional_count: int = 0


def answer_for(name: WireName, kind: int, found: Sequence[Records], size: int) -> Answer:
    """Renders as many of the name's records of that type as fit in `size` bytes, and no more."""
    if kind == RdataType.A:
        return _addresses([each.ipv4 for each in found if each.ipv4], size)
    if kind == RdataType.AAAA:
        return _addresses([each.ipv6 for each in found if each.ipv6], size)
    if kind == RdataType.SRV:
        return _services(found, size)
    if kind == RdataType.ANY:
        answers = (answer_for(name, each, found, size) for each in TYPES)
        return next((each for each in answers if each.records), Answer())
    return _fill(_FIXED.get((name, kind), ()), size)


def _addresses(lists: Sequence[Sequence[bytes]], size: int) -> Answer:
    """Renders the addresses of one family, each once.

    They are in the order of their hashes, which each process salts anew. So a truncated answer is a
    fair sample of the Pods, differs between replicas, and is nearly the same after a change.
    """
    if not lists:
        return Answer()
    start = _address_start(len(lists[0][0]))
    each = len(start) + len(lists[0][0])
    most = size // each
    if len(lists) == 1 == len(lists[0]):  # most names
        return Answer(start + lists[0][0], (each,))
    if sum(map(len, lists)) <= most:
        addresses = list(dict.fromkeys(sorted(chain(*lists), key=hash)))
    else:  # slower for each address, but it reads only those that fit
        merged = groupby(heapq.merge(*lists, key=hash))
        addresses = [address for address, _ in islice(merged, most + 1)]
    records = start.join((b"", *addresses[:most]))
    return Answer(records, range(each, len(records) + 1, each), len(addresses) <= most)


def _services(found: Sequence[Records], size: int) -> Answer:
    """Renders SRV records, and adds their targets' addresses if all of those fit."""
    answer = _fill(
        (
            _service_start(port, len(name)) + name
            for name, _, ports in _targets(found)
            for port in sorted(set().union(*ports))
        ),
        size,
    )
    if not answer.complete:
        return answer
    additional = _fill(
        (
            name + _address_start(len(address), after_name=True) + address
            for name, hosts, _ in _targets(found)
            for address in sorted({each for host in hosts for each in host.addresses})
        ),
        size - len(answer.records),
    )
    if not additional.complete:
        return answer
    return Answer(answer.records, answer.ends, True, additional.records, len(additional.ends))


def _targets(
    found: Sequence[Records],
) -> Iterator[tuple[WireName, tuple[Host, ...], tuple[tuple[int, ...], ...]]]:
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


@cache
def _address_start(size: int, after_name: bool = False) -> bytes:
    """An address record up to its address. With `after_name`, it also lacks its owner's name."""
    rdata = dns.rdata.GenericRdata(RdataClass.IN, _ADDRESS_TYPES[size], bytes(size))
    if after_name:
        return _render(rdata, dns.name.root).removeprefix(dns.name.root.to_digestable())[:-size]
    return _render(rdata)[:-size]


@lru_cache(maxsize=8192)
def _service_start(port: int, target_size: int) -> bytes:
    """An SRV record up to its target."""
    fields = SRV(RdataClass.IN, RdataType.SRV, 0, 100, port, dns.name.root).to_digestable()
    data = fields.removesuffix(dns.name.root.to_digestable()) + bytes(target_size)
    return _render(dns.rdata.GenericRdata(RdataClass.IN, RdataType.SRV, data))[:-target_size]


def _render(rdata: dns.rdata.Rdata, owner: dns.name.Name | None = None) -> bytes:
    """Renders one record in wire format. Without `owner`, its name is that of the question."""
    # As generic data, its own names are not compressed.
    wire, record = io.BytesIO(), dns.rdataset.from_rdata(_TTL, rdata.to_generic())
    if owner is None:
        record.to_wire(_QUESTION, wire, {_QUESTION: _QUESTION_OFFSET}, want_shuffle=False)
    else:
        record.to_wire(owner, wire, want_shuffle=False)
    return wire.getvalue()


_SOA = dns.rdata.from_text(
    "IN", "SOA", f"clusterset.local. hostmaster.clusterset.local. 1 7200 1800 86400 {_TTL}"
)
# The server's own records: the SOA, and the version of the specification that it follows.
_FIXED: dict[tuple[WireName, int], list[bytes]] = {
    (ZONE.to_digestable(), RdataType.SOA): [_render(_SOA)],
    (VERSION_NAME.to_digestable(), RdataType.TXT): [
        _render(dns.rdata.from_text("IN", "TXT", "1.0.0"))
    ],
}
# In a reply without records, this tells a cache how long to remember the absence.
AUTHORITY = _render(_SOA, ZONE)
