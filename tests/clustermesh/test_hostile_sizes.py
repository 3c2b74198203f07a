"""Inputs made to exhaust memory, each parsed in a process that is not allowed much of it."""

import subprocess
import sys
from functools import cache

import pytest
import zstandard

from tests.support.mesh.encoded import endpoint, field, port, service_value, slice_value

MIB = 1 << 20
ALLOWANCE = 96 * MIB
PROGRAM = f"""
import pathlib, resource, sys
from clustermesh.peers.config_file import ConfigError, parse_config
from clustermesh.formats.records import RecordError
from tests.support.mesh.encoded import decode_service
from clustermesh.formats.slice_format import decode_slice

data = sys.stdin.buffer.read()
used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + {ALLOWANCE},) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
try:
    if sys.argv[1] == "service":
        decode_service("east", ("shop", "cart"), data)
    elif sys.argv[1] == "slice":
        decode_slice("east", 7, ("shop", "cart-1"), data)
    else:
        parse_config(data, pathlib.Path())
    print("accepted")
except (ConfigError, RecordError) as error:
    print(error)
"""


def bomb():
    stream = zstandard.ZstdCompressor(level=1).compressobj()
    zeros = bytes(MIB)
    return b"".join(stream.compress(zeros) for _ in range(512)) + stream.flush()


def spliced(text, **fields):
    """A service record with `text` in place of the value "HERE"."""
    return service_value(**fields).replace(b'"HERE"', text)


@cache
def many_members():
    return b"{" + b",".join(b'"%x":0' % n for n in range(1_200_000)) + b"}"


def many_distinct_ports():
    ports = b",".join(b'"p%d":{"Port":1}' % n for n in range(17))
    backends = (
        b'"10.1.%d.%d":{%s,"x%d":null}' % (*divmod(n, 256), ports, n) for n in range(49_000)
    )
    return spliced(b"{" + b",".join(backends) + b"}", Backends="HERE")


def yaml_laughs():
    lines = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(30)]
    return "\n".join(["a0: &a0 x", *lines, "endpoints: *a30"]).encode()


def yaml_product():
    endpoints = ",".join(f"h:{n}" for n in range(1, 4000))
    ips = ",".join(f"'::{n}'" for n in range(3000))
    return (
        f"endpoints: [{endpoints}]\ncilium-host-aliases: [{{hostname: h, ips: [{ips}]}}]".encode()
    )


CASES = {
    "zstd bomb": ("slice", bomb, "larger than 16 MiB when decompressed"),
    "zstd window of 2 GiB": ("slice", lambda: b"\x28\xb5\x2f\xfd\x00\xa8\x01\x00\x00", "memory"),
    "empty endpoints": ("slice", lambda: slice_value(field(8, b"") * 8_000_000), "than 50,000"),
    "empty ports": ("slice", lambda: slice_value(field(9, b"") * 8_000_000), "than 5,000"),
    "unknown fields": ("slice", lambda: slice_value(field(15, 0) * 8_000_000), "than 5,000"),
    "empty addresses": (
        "slice",
        lambda: slice_value(field(8, field(1, b"") * 8_000_000)),
        "an endpoint is larger",
    ),
    "empty hints": (
        "slice",
        lambda: slice_value(field(8, field(8, field(1, b"") * 8000)) * 1000),
        "accepted",
    ),
    "one port's repeated name": (
        "slice",
        lambda: slice_value(field(9, field(1, "a") * 5_000_000)),
        "accepted",
    ),
    "nested groups": ("slice", lambda: slice_value(field(8, b"\x7b" * 16_000)), "not a Cluster"),
    "ports times endpoints": (
        "slice",
        lambda: slice_value(*(port(f"p{n}") for n in range(1000)), endpoint("10.0.0.1") * 50_000),
        "accepted",
    ),
    "large record": ("service", lambda: service_value(labels="x" * 16 * MIB), "larger than 16"),
    "nested arrays": ("service", lambda: spliced(b"[" * 8 * MIB, labels="HERE"), "too deeply"),
    "nested objects": ("service", lambda: b'{"a":' * MIB, "too deeply"),
    "many fields": ("service", many_members, "more than 100 entries"),
    "many backends": ("service", lambda: spliced(many_members(), Backends="HERE"), "than 50,000"),
    "many ports": (
        "service",
        lambda: service_value({"10.0.0.1": {f"p{n}": 0 for n in range(100_000)}}),
        "more than 1,000",
    ),
    "many distinct ports": ("service", many_distinct_ports, "2 MiB of distinct ones"),
    "many labels": ("service", lambda: spliced(many_members(), labels="HERE"), "accepted"),
    "nested YAML": ("config", lambda: b"endpoints: " + b"[" * 60_000, "too deeply"),
    "YAML aliases": ("config", yaml_laughs, "must be plain text"),
    "endpoints times aliases": ("config", yaml_product, "more than 100 entries"),
}


@pytest.mark.parametrize("case", CASES)
def test_hostile_input_is_dealt_with_under_a_memory_cap(case):
    parser, make, expected = CASES[case]
    command = [sys.executable, "-c", PROGRAM, parser]
    result = subprocess.run(command, input=make(), capture_output=True)
    assert (result.returncode, result.stderr.decode()) == (0, "")
    assert expected in result.stdout.decode()
