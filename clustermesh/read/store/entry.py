"""The last valid value of one etcd key: its bytes, its counts and, while wanted, its record."""

from collections.abc import Sequence

import msgspec

from clustermesh.formats.export_format import decode_export
from clustermesh.formats.keyspace import EXPORTS, ClusterConfig, Format
from clustermesh.formats.records import (
    DropReason,
    Name,
    Record,
    UnusedRecordError,
    merge,
    without_losses,
)
from clustermesh.formats.service_format import service_steps
from clustermesh.formats.slice_format import slice_steps
from clustermesh.formats.steps import Steps
from clustermesh.formats.validate import is_dns_label, is_dns_subdomain
from clustermesh.read.store.sizes import KEY_BYTES, decoded_bytes

_WHOLE_BACKEND = (
    DropReason.INVALID_ADDRESS,
    DropReason.FORBIDDEN_ADDRESS,
    DropReason.DUPLICATE_ADDRESS,
)


class Decoder(msgspec.Struct, frozen=True):
    """Reads one cluster's keys and values, as exports or in the format that its config names."""

    cluster: str
    config: ClusterConfig
    exports: bool = False

    @property
    def kind(self) -> str:
        return EXPORTS if self.exports else self.config.format

    def name(self, key: bytes) -> Name | None:
        """The namespace and name in a key that is given without its prefix; None if invalid."""
        namespace, _, name = key.decode(errors="replace").partition("/")
        is_name = is_dns_subdomain if self.kind is Format.ENDPOINT_SLICES else is_dns_label
        return (namespace, name) if is_dns_label(namespace) and is_name(name) else None

    def service(self, name: Name | None) -> Name:
        """The service that a key belongs to. A part that the key does not show is empty."""
        if name is None:
            return "", ""
        return (name[0], "") if self.kind is Format.ENDPOINT_SLICES else name

    def steps(self, name: Name, value: bytes, previous: Record | None = None) -> Steps[Record]:
        """Decodes one value. Raises RecordError."""
        if self.exports:
            return self._export_steps(name, value)
        if self.config.format is Format.SERVICES:
            return service_steps(self.cluster, name, value, previous)
        return slice_steps(self.cluster, self.config.id, name, value, previous)

    def _export_steps(self, name: Name, value: bytes) -> Steps[Record]:
        if not self.config.has_exports:
            raise UnusedRecordError("the cluster config lacks serviceExportsEnabled")
        yield
        return Record(name, export=decode_export(self.cluster, name, value))


class Summary(msgspec.Struct, frozen=True, gc=False):
    """The counts of a record. `listed` also counts the backends that were dropped."""

    backends: int = 0
    ready: int = 0
    drops: int = 0
    listed: int = 0
    shared: bool = True


class Entry(msgspec.Struct, eq=False, gc=False):
    """One version of one key. Only `record` changes: it is set while the service is wanted.

    A stale peer may add backends but not remove any. `base` is then the last value from before it
    became stale, and the record has the backends of both `base` and `value`.
    """

    decoder: Decoder
    name: Name
    service: Name
    value: bytes
    base: bytes | None
    summary: Summary
    drops_hash: int
    kept_bytes: int
    decoded_bytes: int  # in addition to `kept_bytes`, while `record` is set
    record: Record | None

    def decoded(self) -> Steps[Record]:
        """Returns the entry's record, decoded again if necessary. The result is not stored."""
        if self.record:
            return self.record
        base = None if self.base is None else (yield from self.decoder.steps(self.name, self.base))
        record = yield from self.decoder.steps(self.name, self.value, base)
        return without_losses(base, record) if base else record


def next_entry(
    decoder: Decoder, name: Name, value: bytes, previous: Entry | None, gains_only: bool
) -> Steps[Entry]:
    """The entry for a key's new value, or `previous` if nothing changed. Raises RecordError.

    With `gains_only`, the backends of `previous` are kept even if the value lacks them.
    """
    # An entry with a base has backends that its value lacks. It is not reused once removals are
    # allowed again, even if the value is the same.
    reusable = previous if previous and (gains_only or previous.base is None) else None
    if reusable and reusable.value == value and reusable.decoder == decoder:
        return reusable
    old, base = previous.record if previous else None, None
    if gains_only and previous:
        old = yield from previous.decoded()
        base = previous.value if previous.base is None else previous.base
    record = yield from decoder.steps(name, value, old)
    if gains_only and old:
        yield
        record = without_losses(old, record)
    if reusable and record == old:
        return reusable
    yield
    summary, drops_hash = summarize(record), hash(record.drops)
    yield
    kept = KEY_BYTES + 3 * len(name[1]) + len(value) + len(base or b"")
    return Entry(
        decoder,
        name,
        record.service,
        value,
        base,
        summary,
        drops_hash,
        kept,
        decoded_bytes(record),
        record,
    )


def summarize(record: Record) -> Summary:
    backends, drops = record.backends, record.drops
    ready = sum([backend.ready for backend in backends])
    listed = len(backends) + sum([drop.reason in _WHOLE_BACKEND for drop in drops])
    return Summary(len(backends), ready, len(drops), listed, record.shared)


def summarize_service(entries: Sequence[Entry]) -> Summary:
    """The counts of one service. Unless it is decoded, an address in two slices counts twice."""
    if len(entries) == 1:
        return entries[0].summary
    if record := decoded_record(entries):
        return summarize(record)
    counts = ((s.backends, s.ready, s.drops, s.listed) for s in (e.summary for e in entries))
    backends, ready, drops, listed = map(sum, zip(*counts, strict=True))
    return Summary(backends, ready, drops, listed)


def decoded_record(entries: Sequence[Entry]) -> Record | None:
    """One service's record, if it has entries and all of them are decoded."""
    records = [entry.record for entry in entries if entry.record]
    return merge(records) if records and len(records) == len(entries) else None
