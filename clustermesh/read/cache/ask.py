"""Asks a cached cluster's own etcd whether the cache is right to lack the records that it lacks."""

import asyncio

from clustermesh.etcd import Connection, EtcdError, Span, connect
from clustermesh.formats.keyspace import data_prefix
from clustermesh.formats.validate import escaped
from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.read.health import Health
from clustermesh.read.store.view import Cause, Problem

# How long KVStoreMesh may take to copy a new record.
_COPY_TIME = 1.0


async def ask_source(
    config: EtcdConfig, health: Health, cache: Connection, kind: str, keys: Span
) -> Problem | None:
    """None if the source is healthy, and the cache has each of its records among `keys`.

    `keys` is a range without the prefix. Raises EtcdError if either etcd cannot be read.
    """
    async with connect(config) as source:
        verdict = await health.check(source)
        if isinstance(verdict, Problem):
            cause = Cause.SYNCING if verdict.cause is Cause.SYNCING else Cause.SOURCE_EXPIRED
            message = f"at its source {source.target}, {verdict.message}"
            return Problem(cause, message, writer_may_be_dead=True)
        if verdict.config.cached:
            raise EtcdError(f"{source.target} is a cache too")
        there = data_prefix(health.cluster, kind).encode()
        here = data_prefix(health.cluster, kind, cached=True).encode()
        async for _, page in source.pages(keys.under(there), keys_only=True):
            missing = await _absent(cache, here, {kv.key[len(there) :] for kv in page})
            if missing:
                # Such a record may be so new that it is not copied yet, or be deleted by now.
                await asyncio.sleep(_COPY_TIME)
                missing = await _absent(cache, here, missing)
                missing -= await _absent(source, there, missing)
            if missing:
                message = f"the cache lacks {escaped(min(missing))}, which {source.target} has"
                return Problem(Cause.SOURCE_UNCONFIRMED, message)
    return None


async def _absent(connection: Connection, prefix: bytes, keys: set[bytes]) -> set[bytes]:
    """Those of the keys that this etcd does not have under the prefix."""
    absent = set(keys)
    if keys:
        async for _, page in connection.pages(Span.around(keys).under(prefix), keys_only=True):
            absent.difference_update(kv.key[len(prefix) :] for kv in page)
    return absent
