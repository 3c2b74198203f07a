"""Keeps the health addresses of a few of a Cilium peer's nodes in its view, for the probes."""

import asyncio
import heapq
from contextlib import aclosing
from hashlib import blake2s

from clustermesh.etcd import Connection, EtcdError, Span
from clustermesh.formats.keyspace import NODES, data_prefix
from clustermesh.formats.member import MAX_PROBE_ADDRESSES
from clustermesh.formats.node_format import health_address
from clustermesh.read.connector import EtcdConnector
from clustermesh.read.store.view import View
from clustermesh.read.store.view_writer import ViewWriter

# Records that have expired look like deleted ones. In this time the peer's health check finds out
# which they are. It also limits how often a peer can make us read.
_SETTLING_TIME = 1.0
_RETRY_PERIOD = 5.0
_MOST_KEYS = 10_000


async def follow_nodes(writer: ViewWriter, connector: EtcdConnector) -> None:
    """Reads and watches the chosen nodes on each new connection, until cancelled."""
    try:
        while True:
            connection = await connector.connection()
            if writer.view.problem:  # its records may be incomplete, or under another prefix
                await asyncio.sleep(_SETTLING_TIME)
                continue
            try:
                await _follow(writer, connection)
            except EtcdError:
                writer.set_health_addresses(None)
                await asyncio.sleep(_RETRY_PERIOD if connector.is_current(connection) else 0)
    finally:
        writer.set_health_addresses(None)


async def _follow(writer: ViewWriter, connection: Connection) -> None:
    """Follows the nodes for as long as the peer is healthy, and its prefix stays the same."""
    view, nodes = writer.view, _nodes(writer.view)
    chosen: list[Span] = []
    while not view.problem and nodes == _nodes(view):
        with connection.inbox(join=True) as inbox:
            # With enough nodes, no change of another matters.
            watched = chosen if len(chosen) == MAX_PROBE_ADDRESSES else [nodes]
            for span in watched:
                await inbox.watch(span)
            records = await connection.read(*chosen) if chosen else {}
            if len(records) < MAX_PROBE_ADDRESSES:
                before, chosen = chosen, await _choose(connection, nodes)
                if chosen != before:
                    await asyncio.sleep(_SETTLING_TIME if before else 0)
                    continue
            if view.problem:
                break
            found = filter(None, (health_address(each.value) for each in records.values()))
            writer.set_health_addresses(tuple(dict.fromkeys(found)))
            while not await inbox.take(_RETRY_PERIOD) and nodes == _nodes(view):
                pass
        await asyncio.sleep(_SETTLING_TIME)
    writer.set_health_addresses(None)


def _nodes(view: View) -> Span:
    return Span.prefix(data_prefix(view.name, NODES, view.cached))


async def _choose(connection: Connection, nodes: Span) -> list[Span]:
    """Chooses nodes by a hash of their keys, without reading any record.

    Nodes with neighbouring names tend to share a zone or a pool, and so to fail together.
    """
    chosen: list[bytes] = []
    seen = 0
    async with aclosing(connection.pages(nodes, keys_only=True)) as pages:
        async for _, page in pages:
            keys = [*chosen, *(each.key for each in page)]
            chosen = heapq.nsmallest(MAX_PROBE_ADDRESSES, keys, lambda key: blake2s(key).digest())
            if (seen := seen + len(page)) >= _MOST_KEYS:
                break
    return [Span(key) for key in chosen]
