"""A small etcd v3 client over asyncio gRPC."""

from clustermesh.etcd.connection import Connection
from clustermesh.etcd.dial import connect
from clustermesh.etcd.errors import DeniedError, EtcdError
from clustermesh.etcd.messages import Event, KeyValue, Span
from clustermesh.etcd.watches import Inbox

__all__ = [
    "Connection",
    "DeniedError",
    "EtcdError",
    "Event",
    "Inbox",
    "KeyValue",
    "Span",
    "connect",
]
