"""What a table counts against its budget is no less than the memory that it takes."""

import tracemalloc

import pytest

from clustermesh.formats.keyspace import ClusterConfig, Format
from clustermesh.read.store.budget import MAX_SLICES
from clustermesh.read.store.decoding import decode_batch
from tests.support.mesh.encoded import HTTP, Table, endpoint, port, service_value, slice_value

ADDRESSES = [f"fd00:1111:2222:3333:4444:5555:6666:{n + 4096:x}" for n in range(300)]
LONG = "x" * 60


def in_slice(*parts):
    return lambda name: slice_value(*parts, name=name, service=name, family="IPv6")


def rich(address):
    return endpoint(address, hostname=LONG, zone=LONG, hints=[f"{LONG}{n}" for n in range(8)])


def export(name):
    return service_value(
        None,
        name=name,
        type="Headless",
        sessionAffinity="None",
        exportCreationTimestamp="2026-01-01T00:00:00Z",
        annotations={f"a{n}": "x" * 100 + "\N{GRINNING FACE}" for n in range(50)},
    )


CASES = {
    "empty slices": (Format.ENDPOINT_SLICES, in_slice()),
    "hints": (Format.ENDPOINT_SLICES, in_slice(*map(rich, ADDRESSES))),
    "ports": (
        Format.ENDPOINT_SLICES,
        in_slice(rich(ADDRESSES[0]), *(port(f"{LONG}{n}", 999, "TCP", LONG) for n in range(300))),
    ),
    "drops": (Format.ENDPOINT_SLICES, in_slice(*[endpoint("\0" * 80)] * 300)),
    "refused": (Format.ENDPOINT_SLICES, lambda _: b"?"),
    "large JSON": (
        Format.SERVICES,
        lambda name: service_value(ADDRESSES, name=name, hostnames=dict.fromkeys(ADDRESSES, LONG)),
    ),
    "distinct ports": (
        Format.SERVICES,
        lambda name: service_value(
            {a: HTTP | {f"p{n}": {"Port": 999}} for n, a in enumerate(ADDRESSES)}, name=name
        ),
    ),
    "exports": (None, export),
}


@pytest.mark.parametrize("case", CASES)
def test_the_count_covers_the_memory_and_returns_to_zero(case):
    kind, value = CASES[case]
    config = ClusterConfig(7, format=kind or Format.SERVICES, exports_enabled=True)
    table = Table("east", config, exports=kind is None)
    names = [f"cart-{n}" for n in range(20)]
    table.put(b"shop/first", value("first"))  # which fills the decoders' caches
    table.delete(b"shop/first")
    tracemalloc.start()
    try:
        for name in names:
            # A copy, since the compressor's result keeps a larger buffer.
            table.put(f"shop/{name}".encode(), bytes(bytearray(value(name))))
        taken = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(table.rejected if case == "refused" else table.records) == len(names)
    assert taken <= table.budget.used
    for name in names:
        table.delete(f"shop/{name}".encode())
    assert table.budget.used == 0


async def test_slices_beyond_the_most_for_one_service_wait_and_leave_only_it_incomplete():
    table = Table("east", ClusterConfig(7, format=Format.ENDPOINT_SLICES))
    table.put(b"shop/db", slice_value(name="db", service="db"))
    names = [f"cart-{n}" for n in range(MAX_SLICES + 10)]
    values = [(f"shop/{name}".encode(), slice_value(name=name)) for name in names]
    table.apply(await decode_batch(table, values))
    assert len(table.services["shop", "cart"]) == MAX_SLICES
    assert (table.may_be_incomplete(("shop", "cart")), table.may_be_incomplete(("shop", "db"))) == (
        True,
        False,
    )
