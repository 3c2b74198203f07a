"""The checks that `doctor` runs on the etcd that the exporter writes to. They change nothing."""

from clustermesh.etcd import Connection, EtcdError, Span, connect
from clustermesh.formats.keyspace import (
    EXPORTS,
    HEARTBEAT_KEY,
    Format,
    config_key,
    data_prefix,
    decode_cluster_config,
    markers_prefix,
)
from clustermesh.formats.records import RecordError
from clustermesh.formats.validate import escaped
from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.publish.writer import lock_key, may_write, read_key
from clustermesh.read.store.view import Cause
from daemon.runtime.findings import Finding, failure, ok, warning

GRANT_FIX = "use the certificate of an etcd user with the role in docs/start/export.md"
REACH_FIX = "check the endpoints in --etcd-config, and that etcd is up and has a leader"


async def check(
    etcd: EtcdConfig, cluster: str, cluster_id: int, exports: bool = False
) -> list[Finding]:
    try:
        async with connect(etcd) as connection:
            if denied := await unwritable(connection, cluster, exports):
                message = f"our certificate's user may not read and write {', '.join(denied)}"
                return [failure("permissions", Cause.DENIED, message, GRANT_FIX)]
            return [
                ok("permissions", f"we may write the keys of {cluster}, and the lock"),
                await _check_lock(connection, cluster),
                await _check_id(connection, cluster, cluster_id),
            ]
    except EtcdError as error:
        return [failure("etcd", Cause.UNREACHABLE, str(error), REACH_FIX)]


async def unwritable(connection: Connection, cluster: str, exports: bool) -> list[str]:
    """The keys and prefixes that an exporter needs, and that our user may not read and write."""
    keys = config_key(cluster), HEARTBEAT_KEY, lock_key(cluster)
    kinds = [*Format, EXPORTS] if exports else [*Format]
    prefixes = *(data_prefix(cluster, kind) for kind in kinds), markers_prefix(cluster)
    spans = *map(Span.prefix, prefixes), *map(Span.key, keys)
    return [span.start.decode() for span in spans if not await may_write(connection, span)]


async def _check_lock(connection: Connection, cluster: str) -> Finding:
    if held := await read_key(connection, lock_key(cluster)):
        return ok("lock", f"held by {escaped(held.value)}")
    message = f"no exporter holds {lock_key(cluster)}, so nothing is being exported"
    return warning("lock", "NoExporter", message, "start `export`; if it runs, its log says why")


async def _check_id(connection: Connection, cluster: str, cluster_id: int) -> Finding:
    subject = "cluster config"
    if not (stored := await read_key(connection, config_key(cluster))):
        return ok(subject, f"none is stored yet; the exporter will write ID {cluster_id}")
    try:
        stored_id = decode_cluster_config(stored.value).id
    except RecordError as error:
        message = f"{config_key(cluster)} is invalid: {error}"
        return warning(subject, Cause.BAD_CONFIG, message, "start `export`, which replaces it")
    if stored_id == cluster_id:
        return ok(subject, f"ID {stored_id}")
    message = f"etcd has ID {stored_id} for {cluster}, but --cluster-id is {cluster_id}"
    fix = f"set --cluster-id={stored_id}, or check that no other cluster is called {cluster}"
    return failure(subject, "ClusterIDMismatch", message, fix)
