"""Typed keys, events and key ranges, used in place of etcd's untyped protobuf messages."""

from collections.abc import Collection
from typing import NamedTuple, Self

import msgspec


class KeyValue(msgspec.Struct, gc=False):
    """The fields that we read of etcd's KeyValue message. Reads return that message itself."""

    key: bytes
    value: bytes
    create_revision: int
    mod_revision: int
    lease: int


def detached(kv: KeyValue) -> KeyValue:
    """A copy of etcd's message. The original keeps its whole response in memory."""
    return KeyValue(kv.key, kv.value, kv.create_revision, kv.mod_revision, kv.lease)


class Event(NamedTuple):
    kv: KeyValue
    deleted: bool


class Span(NamedTuple):
    """A range of keys. Cilium's roles deny any request that reaches outside what they grant."""

    start: bytes
    end: bytes = b""

    @classmethod
    def key(cls, key: str) -> Self:
        return cls(key.encode())

    @classmethod
    def prefix(cls, prefix: str) -> Self:
        start = prefix.encode()
        return cls(start, start[:-1] + bytes([start[-1] + 1]))

    @classmethod
    def around(cls, keys: Collection[bytes]) -> Self:
        """The smallest range that holds all the keys."""
        return cls(min(keys), max(keys) + b"\0")

    def under(self, prefix: bytes) -> "Span":
        return Span(prefix + self.start, prefix + self.end)
