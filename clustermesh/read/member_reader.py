"""Keeps a joined peer's member record in its view. No endpoint depends on that record."""

import asyncio

from clustermesh.etcd import Connection, EtcdError, Span
from clustermesh.formats.member import Member, decode_member, member_key
from clustermesh.formats.records import RecordError
from clustermesh.read.connector import EtcdConnector
from clustermesh.read.store.view_writer import ViewWriter

_RETRY_PERIOD = 2.0
# A peer that rewrites its record without a pause is decoded only this often.
_SHORTEST_PERIOD = 0.2


async def follow_member(writer: ViewWriter, connector: EtcdConnector) -> None:
    """Reads and watches the record on each of the connector's connections, until cancelled."""
    try:
        while True:
            connection = await connector.connection()
            try:
                await _follow(writer, connection)
            except EtcdError as error:
                is_open = connector.is_current(connection)
                writer.set_member(f"it cannot be read: {error}" if is_open else None)
                await asyncio.sleep(_RETRY_PERIOD if is_open else 0)
    finally:
        writer.set_member(None)


async def _follow(writer: ViewWriter, connection: Connection) -> None:
    key = member_key(writer.view.name)
    with connection.inbox(join=True) as inbox:
        await inbox.watch(Span.key(key))
        while True:
            stored = (await connection.read(Span.key(key))).get(key.encode())
            writer.set_member(_decoded(stored.value) if stored else "it does not exist")
            await asyncio.sleep(_SHORTEST_PERIOD)
            await inbox.take(None)


def _decoded(value: bytes) -> Member | str:
    try:
        return decode_member(value)
    except RecordError as error:
        return f"it is invalid: {error}"
