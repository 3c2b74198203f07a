"""Records as they lie in etcd, and a table that decodes them.

Protobuf is spelt out by field number, to check our schema too.
"""

import json

import zstandard

from clustermesh.formats.service_format import service_steps
from clustermesh.formats.steps import finish
from clustermesh.read.store import table

HTTP = {"http": {"Protocol": "TCP", "Port": 8080}}


def service_value(backends=("10.0.0.1",), **fields):
    if not isinstance(backends, dict | None):
        backends = dict.fromkeys(backends, HTTP)
    record = {"cluster": "east", "namespace": "shop", "name": "cart", "clusterID": 7}
    return json.dumps({**record, "shared": True, "backends": backends, **fields}).encode()


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """Nothing for None."""
    if value is None:
        return b""
    if isinstance(value, int):
        return varint(number << 3) + varint(value % 2**64)
    body = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(body)) + body


def endpoint(
    address, *, ready=None, serving=None, terminating=None, hostname=None, zone=None, hints=()
):
    conditions = field(1, ready) + field(2, serving) + field(3, terminating)
    zones = b"".join(field(1, field(1, hint)) for hint in hints)
    parts = {1: address, 2: conditions or None, 3: hostname, 7: zone, 8: zones or None}
    return field(8, b"".join(field(*part) for part in parts.items()))


def port(name="http", number=8080, protocol="TCP", app_protocol=None):
    return field(9, field(1, name) + field(2, protocol) + field(3, number) + field(4, app_protocol))


def slice_message(
    *parts,
    cluster="east",
    cluster_id=7,
    namespace="shop",
    name="cart-1",
    service="cart",
    family="IPv4",
):
    label = service and field(1, "kubernetes.io/service-name") + field(2, service)
    head = {1: cluster, 2: cluster_id, 3: namespace, 4: name, 5: label, 7: family}
    return b"".join([*(field(*part) for part in head.items()), *parts])


def compressed(payload):
    return zstandard.ZstdCompressor(write_content_size=False, write_checksum=True).compress(payload)


def slice_value(*parts, **head):
    return compressed(slice_message(*parts, **head))


class Table(table.Table):
    """A table that takes one key at a time, without an event loop."""

    def put(self, key, value, *, earlier=None, gains_only=False):
        return self.apply([finish(self.decode(key, value, earlier, gains_only))])

    def delete(self, key):
        return self.put(key, None)


def decode_service(cluster, key, value, previous=None):
    return finish(service_steps(cluster, key, value, previous))
