"""Whatever they are given, the parsers return a sound value or raise their own error."""

import json
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clustermesh.formats.keyspace import decode_cluster_config
from clustermesh.formats.records import RecordError
from clustermesh.formats.slice_format import decode_slice
from clustermesh.peers.config_file import ConfigError, parse_config
from tests.support.mesh.encoded import (
    compressed,
    decode_service,
    endpoint,
    port,
    service_value,
    slice_message,
)

SERVICE = service_value(
    ["10.0.0.1", "fd00::1"],
    hostnames={"10.0.0.1": "db-0"},
    zones={"10.0.0.1": {"zone": "a", "forZones": [{"name": "a"}]}},
)
SLICE = slice_message(
    endpoint("10.0.0.1", ready=True, hostname="db-0", zone="a", hints=["a"]),
    endpoint("10.0.0.2", ready=False, terminating=True),
    port(app_protocol="h2c"),
)
CLUSTER_CONFIG = b'{"id":7,"capabilities":{"cached":true,"endpointSlicesExportMode":"x"}}'
PEER_FILE = b"""endpoints: ["https://east.mesh:2379", '[::1]:1']
trusted-ca-file: ca.crt
cert-file: "/a.crt"
key-file: /a.key
cilium-host-aliases:
- hostname: east.mesh
  ips: [192.0.2.1]
"""
SPLINTERS = [
    *(bytes([byte]) for byte in b"\x00\x1b\x7f\x80\xff\n\t \"'\\{}[]:,-#?|%@/0"),
    *b"null true 1e999 \\ud800 \\u0000 \\UFFFFFFFF \\x1b &a *a !!x <<: --- \xe2\x80\xae".split(),
    b"9" * 5000,
]


def assert_sound(record):
    addresses = [backend.address for backend in record.backends]
    assert addresses == [str(ip_address(address)) for address in dict.fromkeys(addresses)]
    for backend in record.backends:
        assert all(0 < each.number < 65536 for each in backend.ports)
        assert_tame(backend.hostname + backend.zone + "".join(backend.for_zones))
    for drop in record.drops:
        assert_tame(drop.address + drop.detail)


def assert_tame(text):
    assert text.isprintable()
    assert len(text) < 3000


def read_service(value):
    assert_sound(decode_service("east", ("shop", "cart"), value))


def read_slice(value):
    assert_sound(decode_slice("east", 7, ("shop", "cart-1"), value))


def read_cluster_config(value):
    assert 0 <= decode_cluster_config(value).id < 512


def read_peer_file(content):
    config = parse_config(content, Path("/mesh"))
    assert config.targets
    for each in (*config.targets, config.credentials.ca):
        assert str(each).isprintable()


PARSERS = {
    "service": (read_service, SERVICE, RecordError),
    "slice frame": (read_slice, compressed(SLICE), RecordError),
    "slice message": (lambda payload: read_slice(compressed(payload)), SLICE, RecordError),
    "cluster config": (read_cluster_config, CLUSTER_CONFIG, RecordError),
    "peer file": (read_peer_file, PEER_FILE, ConfigError),
}


def attempt(parser, data):
    read, _, own_error = PARSERS[parser]
    message = ""
    try:
        read(data)
    except own_error as error:
        message = str(error)
    assert_tame(message)


@pytest.mark.parametrize("parser", PARSERS)
@given(data=st.binary(max_size=300))
def test_arbitrary_bytes_give_a_value_or_the_named_error(parser, data):
    attempt(parser, data)


@pytest.mark.parametrize("parser", PARSERS)
@settings(max_examples=50)
@given(random=st.randoms(use_true_random=True))
def test_mutated_input_gives_a_value_or_the_named_error(parser, random):
    read, valid, _ = PARSERS[parser]
    read(valid)
    for _ in range(30):
        data = bytearray(valid)
        for _ in range(random.randint(1, 3)):
            at = random.randrange(len(data))
            new = random.choice([random.randbytes(1), random.choice(SPLINTERS), b""])
            data[at : at + random.choice([0, 1, 1, 1, 4])] = new
        attempt(parser, bytes(data))


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)


def places(node):
    with suppress(AttributeError, TypeError):
        for key in range(len(node)) if isinstance(node, list) else node.keys():
            yield node, key
            yield from places(node[key])


@pytest.mark.parametrize("parser", ["service", "cluster config"])
@given(value=json_values)
def test_any_json_value_in_any_place_gives_a_value_or_the_named_error(parser, value):
    document = json.loads(PARSERS[parser][1])
    for node, key in list(places(document)):
        old, node[key] = node[key], value
        attempt(parser, json.dumps(document).encode())
        node[key] = old
