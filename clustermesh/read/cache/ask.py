"""Checks at a cached cluster's own etcd that the records missing from the cache are really gone."""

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
    """Returns a problem if the source is unhealthy, or has any of `keys` that the cache lacks.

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
        source_prefix = data_prefix(health.cluster, kind).encode()
        cache_prefix = data_prefix(health.cluster, kind, cached=True).encode()
        async for _, page in source.pages(keys.under(source_prefix), keys_only=True):
            missing = await _absent(
                cache, cache_prefix, {kv.key[len(source_prefix) :] for kv in page}
            )
            if missing:
                # The record may not have been copied yet, or may just have been deleted.
                await asyncio.sleep(_COPY_TIME)
                missing = await _absent(cache, cache_prefix, missing)
                missing -= await _absent(source, source_prefix, missing)
            if missing:
                message = f"the cache lacks {escaped(min(missing))}, which {source.target} has"
                return Problem(Cause.SOURCE_UNCONFIRMED, message)
    return None


async def _absent(connection: Connection, prefix: bytes, keys: set[bytes]) -> set[bytes]:
    """The given keys that this etcd does not have under the prefix."""
    absent = set(keys)
    if keys:
        async for _, page in connection.pages(Span.around(keys).under(prefix), keys_only=True):
            absent.difference_update(kv.key[len(prefix) :] for kv in page)
    return absent
