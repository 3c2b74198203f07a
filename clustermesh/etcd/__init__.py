"""A small etcd v3 client over asyncio gRPC."""

from clustermesh.etcd.connection import Connection
from clustermesh.etcd.dial import connect
from clustermesh.etcd.errors import DeniedError, EtcdError, FellBehindError
from clustermesh.etcd.inbox import Inbox
from clustermesh.etcd.messages import Event, KeyValue, Span

__all__ = [
    "Connection",
    "DeniedError",
    "EtcdError",
    "Event",
    "FellBehindError",
    "Inbox",
    "KeyValue",
    "Span",
    "connect",
]
