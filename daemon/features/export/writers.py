"""Tells whether anything still writes a cluster's keys."""

import asyncio
from contextlib import suppress

from clustermesh.etcd import Connection, DeniedError, KeyValue, Span
from clustermesh.formats.keyspace import HEARTBEAT_KEY, config_key, data_prefix
from clustermesh.formats.validate import escaped
from clustermesh.publish.desired_keys import is_exporters_config
from clustermesh.publish.heartbeat import READERS_TIMEOUT, age
from clustermesh.publish.writer import lock_key, read_key

# An exporter renews at least every 1.5 s, and etcd reports whole seconds.
_WATCH_FOR_RENEWAL = 3.0


async def active_writer(connection: Connection, cluster: str) -> str:
    """Describes what still writes the cluster's keys, and how to stop it. Empty if nothing does."""
    if held := await read_key(connection, lock_key(cluster)):
        return (
            f"the exporter {escaped(held.value)} holds the lock of {cluster}: stop every "
            "exporter first; a killed one's lock ends in 6 s"
        )
    if not (config := await read_key(connection, config_key(cluster))):
        return ""
    if await _is_foreign(connection, cluster, config) and await _looks_alive(connection, config):
        return (
            f"something other than an exporter, such as clustermesh-apiserver, writes {cluster}: "
            "stop it, and try again once its heartbeat is 2 minutes old"
        )
    if config.lease and await _is_renewed(connection, config.lease):
        return (
            f"something renews the lease of {cluster}'s keys, such as an exporter that waits for "
            "its apiserver: stop it first"
        )
    return ""


async def _is_foreign(connection: Connection, cluster: str, config: KeyValue) -> bool:
    """Whether something other than our exporter wrote the keys. Only Cilium publishes nodes."""
    with suppress(DeniedError):
        if await connection.count(Span.prefix(data_prefix(cluster, "nodes"))):
            return True
    return not is_exporters_config(config.value)


async def _looks_alive(connection: Connection, config: KeyValue) -> bool:
    """Whether the heartbeat and the config's lease are recent enough to suggest a live writer.

    Cilium renews its lease too rarely for us to wait and see a renewal.
    """
    beat = await read_key(connection, HEARTBEAT_KEY)
    seconds = age(beat.value) if beat else None
    if seconds is not None and seconds >= READERS_TIMEOUT:
        return False
    if not config.lease:
        return beat is not None
    left, granted = await connection.lease_left(config.lease)
    return left > granted / 2


async def _is_renewed(connection: Connection, lease: int) -> bool:
    """Watches the lease for a few seconds, and says whether something renews it."""
    before, granted = await connection.lease_left(lease)
    if granted - before > _WATCH_FOR_RENEWAL:
        return False
    await asyncio.sleep(_WATCH_FOR_RENEWAL)
    return (await connection.lease_left(lease))[0] > granted - _WATCH_FOR_RENEWAL
