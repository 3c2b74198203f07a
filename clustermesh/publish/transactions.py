"""Puts changes to keys in a safe order, and packs them into transactions that etcd accepts."""

from collections.abc import Iterator, Sequence

from clustermesh.formats.keyspace import EXPORTS, Format, data_prefix
from clustermesh.formats.records import RecordError
from clustermesh.formats.slice_format import decode_slice
from clustermesh.publish.desired_keys import DesiredKeys
from clustermesh.publish.writer import KeyChange

# By default etcd takes 128 operations and 1.5 MiB in a request.
_BATCH_KEYS = 64
_BATCH_BYTES = 512 * 1024


def rank(desired: DesiredKeys, key: bytes, old: bytes | None, new: bytes | None) -> int:
    """A sort key that puts additions before removals, so a moving endpoint is never missing.

    0 only adds endpoints, 1 adds and removes, 2 only removes, and 4 deletes the key. An export
    record has 3, so that no reader has an export before its backends.
    """
    if new is None:
        return 4
    if key.startswith(data_prefix(desired.cluster, EXPORTS).encode()):
        return 3
    prefix = data_prefix(desired.cluster, Format.ENDPOINT_SLICES).encode()
    if old is None or old == new or not key.startswith(prefix):
        return 0
    before, after = (_addresses(desired, key.removeprefix(prefix), value) for value in (old, new))
    return 0 if before <= after else 1 if after - before else 2


def _addresses(desired: DesiredKeys, path: bytes, value: bytes) -> set[str]:
    namespace, _, name = path.decode().partition("/")
    try:
        record = decode_slice(desired.cluster, desired.cluster_id, (namespace, name), value)
    except RecordError:
        return set()
    return {backend.address for backend in record.backends}


def batches(changes: Sequence[KeyChange]) -> Iterator[list[KeyChange]]:
    """Splits the changes, in order, into groups that each fit one etcd transaction."""
    batch: list[KeyChange] = []
    size = 0
    for key, value in changes:
        length = len(value or b"")
        if batch and (len(batch) == _BATCH_KEYS or size + length > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append((key, value))
        size += length
    if batch:
        yield batch
