"""Upper estimates of the memory that decoded records take, for the budget."""

import sys
from operator import attrgetter

from clustermesh.formats.records import Record
from clustermesh.read.store.rejections import Rejection

# For each key: its entry and names, and its place in every index here and in the daemon.
KEY_BYTES = 1400
_BACKEND = 420  # with the longest address, hostname and zone
_HINT = 170
_PORT = 640  # with the longest name and appProtocol
_DROP = 250
_MEMBER = 200  # of a map, without its text
_EXPORT = 800


def decoded_bytes(record: Record) -> int:
    backends = record.backends
    # `map` keeps these passes over thousands of backends in C. Most share one tuple of ports.
    ports = list(map(attrgetter("ports"), backends))
    distinct = dict(zip(map(id, ports), ports, strict=True)).values()
    size = (
        _BACKEND * len(backends)
        + _HINT * sum(map(len, map(attrgetter("for_zones"), backends)))
        + _PORT * sum(map(len, distinct))
        + sum(_DROP + len(drop.address) + len(drop.detail) for drop in record.drops)
    )
    if record.original:
        size += sum(_MEMBER * len(e) + sum(map(len, e)) for e in record.original.entries)
    if export := record.export:
        size += _EXPORT + _PORT * len(export.ports)
        for key, text in (*export.labels.items(), *export.annotations.items()):
            size += _MEMBER + len(key) + sys.getsizeof(text)
    return size


def rejection_bytes(key: bytes, rejection: Rejection | None) -> int:
    return KEY_BYTES + len(key) + len(rejection.key) + len(rejection.reason) if rejection else 0
