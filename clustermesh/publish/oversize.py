"""Cuts down a service record that etcd refuses for its size."""

from collections.abc import Iterator

import msgspec

_BY_ADDRESS = ("backends", "hostnames", "zones")


def smaller_records(record: bytes, last_fitting: bytes | None) -> Iterator[bytes]:
    """Yields smaller copies of a record: with as many backends as last fitted, then halving.

    Backends that readers already have come first, so that their connections are not cut.
    """
    fields = msgspec.json.decode(record)
    try:
        known = set(msgspec.json.decode(last_fitting or b"")["backends"])
    except (msgspec.DecodeError, KeyError, TypeError):  # none, or another writer's value
        known = set()
    addresses = sorted(fields["backends"], key=lambda address: address not in known)
    count = len(known) or len(addresses) // 2
    while count:
        kept = set(addresses[:count])
        cut = {
            name: {address: value for address, value in fields[name].items() if address in kept}
            for name in _BY_ADDRESS
            if name in fields
        }
        yield msgspec.json.encode(fields | cut)
        count //= 2
