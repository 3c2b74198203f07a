"""The last valid value of each of one peer's keys, grouped by service."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import structlog

from clustermesh.formats.keyspace import ClusterConfig, Format
from clustermesh.formats.records import (
    MAX_BACKENDS,
    Export,
    Name,
    Record,
    RecordError,
    UnusedRecordError,
)
from clustermesh.formats.steps import Steps
from clustermesh.formats.validate import escaped
from clustermesh.read.store.budget import Budget
from clustermesh.read.store.entry import (
    Decoder,
    Entry,
    Summary,
    decoded_record,
    next_entry,
    summarize_service,
)
from clustermesh.read.store.rejections import Rejection, Rejections
from clustermesh.read.store.sizes import rejection_bytes

# Whether a service's records are to be kept decoded.
Wanted = Callable[[Name], bool]

log = structlog.get_logger()


class RecordChange(NamedTuple):
    """The new content of one key; empty for a delete. `known` is its previous rejection."""

    key: bytes
    name: Name | None
    entry: Entry | None = None
    rejection: Rejection | None = None
    known: Rejection | None = None

    @property
    def service(self) -> Name:
        """The service that the changed key belongs to. A part that is not known is empty."""
        held = self.entry or self.rejection
        return held.service if held else ("", "")


class Table:
    """One cluster's records. Keys are given without the prefix.

    Every value is checked and counted when it arrives, but stays decoded only if it is wanted.
    With `exports` it holds export records, and `services` names the exported ones.
    """

    def __init__(
        self,
        cluster: str,
        config: ClusterConfig,
        wanted: Wanted = lambda _: True,
        exports: bool = False,
        max_bytes: float = math.inf,
    ) -> None:
        self.cluster = cluster
        self.config = config
        self.wanted = wanted
        self.exports = exports
        self.budget = Budget(max_bytes)
        self.records: dict[Name, Entry] = {}
        self.services: dict[Name, tuple[Name, ...]] = {}  # to the sorted keys of their records
        self.rejected = Rejections(cluster)
        self.removal_blocks = self.rejected.removal_blocks
        self.undecoded: set[Name] = set()  # services that are wanted, and yet to be decoded
        self._decoder = Decoder(cluster, config, exports)
        self.kind = self._decoder.kind

    def service(self, name: Name) -> Record | None:
        """A decoded service's record. None means absent only if `may_be_incomplete` is false."""
        return decoded_record(self.entries(name))

    def export(self, name: Name) -> Export | None:
        """A service's export. None means absent only if `may_be_incomplete` is false."""
        record = self.service(name)
        return record.export if record else None

    def may_be_incomplete(self, name: Name) -> bool:
        """Whether the service may have backends that `service` lacks, so none may be removed.

        That is so if a record was rejected, did not fit the budget, or is not decoded yet.
        """
        blocked = name in self.removal_blocks or (name[0], "") in self.removal_blocks
        return blocked or self.budget.may_lack(name) or not self.is_decoded(name)

    def is_decoded(self, name: Name) -> bool:
        return all(entry.record for entry in self.entries(name))

    def summary(self, name: Name) -> Summary | None:
        """A service's backend counts, even if it is not decoded. None if it has no records."""
        return summarize_service(self._entries(name)) if name in self.services else None

    def entries(self, name: Name) -> list[Entry]:
        """A service's entries, decoded or not. Empty if it has too many backends."""
        return [] if name in self.rejected else self._entries(name)

    def entry(self, key: bytes) -> Entry | None:
        name = self._decoder.name(key)
        return self.records.get(name) if name else None

    def holds(self, key: bytes) -> bool:
        return key in self.rejected or self.entry(key) is not None

    def service_of(self, key: bytes) -> Name:
        """The service that a key belongs to. A part that the key does not show is empty."""
        return self._decoder.service(self._decoder.name(key))

    def decode(
        self, key: bytes, value: bytes | None, earlier: "Table | None", gains_only: bool
    ) -> Steps[RecordChange]:
        """Turns a key's value, or None for a delete, into a change for `apply`.

        `earlier` is the table that this one will replace, whose last valid values carry over. With
        `gains_only`, the change removes no backend.
        """
        name = self._decoder.name(key)
        old_table = earlier if earlier and earlier.kind == self.kind else self
        previous = old_table.records.get(name) if name else None
        known = old_table.rejected.get(key)
        if value is None:
            return RecordChange(key, name)
        try:
            if name is None:
                raise RecordError("its key does not end in a valid namespace and name")
            entry = yield from next_entry(self._decoder, name, value, previous, gains_only)
        except UnusedRecordError:
            return RecordChange(key, name, previous if gains_only else None)
        except RecordError as error:
            service = previous.service if previous else self._decoder.service(name)
            # A listing may have missed a valid value that another replica saw and wrote to the
            # slices. Our older value must not remove those endpoints.
            blocks_removal = (
                known.blocks_removal if known else previous is None or earlier is not None
            )
            # An export has the same key as the record of the Service that it exports.
            shown = escaped(key, 320) + (" (export)" if self.exports else "")
            rejection = Rejection(shown, str(error), service, bool(previous), blocks_removal)
            return RecordChange(key, name, previous, rejection, known)
        drops = entry.record.drops if entry.record else ()
        if drops and entry.drops_hash != (previous and previous.drops_hash):
            log.warning(
                "dropped part of a record",
                cluster=self.cluster,
                service="/".join(entry.service),
                drops=len(drops),
                address=drops[0].address,
                reason=drops[0].reason,
                detail=drops[0].detail,
            )
        return RecordChange(key, name, entry)

    def growth(self, change: RecordChange) -> int:
        """The bytes that the change would add to the table."""
        old = self.records.get(change.name) if change.name else None
        size = rejection_bytes(change.key, change.rejection)
        size -= rejection_bytes(change.key, self.rejected.get(change.key))
        if new := change.entry:
            size += new.kept_bytes + new.decoded_bytes * self.wanted(new.service)
        if old:
            size -= old.kept_bytes + old.decoded_bytes * (old.service in self.budget.decoded)
        return size

    def leave_out(self, change: RecordChange) -> RecordChange | None:
        """Records that the change does not fit, and returns what to apply instead, if anything."""
        self.budget.leave_out(change.service)
        if not self.exports and self.wanted(change.service):
            self.budget.request_listing()  # a listing reads wanted services first
        old = self.records.get(change.name) if change.name else None
        if old is None:
            return None
        self.budget.leave_out(old.service)
        # An outdated value is worth keeping only while it is in use.
        return None if old.service in self.budget.decoded else RecordChange(change.key, change.name)

    def apply(self, changes: Iterable[RecordChange]) -> set[Name]:
        """Applies the changes, and returns the services that they affect."""
        changed: set[Name] = set()
        moved: defaultdict[Name, set[Name]] = defaultdict(set)  # keys that came, went or changed
        for key, name, new, rejection, known in changes:
            self.budget.used -= rejection_bytes(key, self.rejected.get(key))
            changed |= self.rejected.record(key, rejection, known)
            self.budget.used += rejection_bytes(key, self.rejected.get(key))
            if not (new and name in self.records):
                self.budget.request_listing()  # this may free room, or be a key that was left out
            if new and not rejection and self.kind is not Format.ENDPOINT_SLICES:
                self.budget.mark_complete([new.service])  # in this format a service has one key
            if name and new is not (old := self.records.get(name)):
                if old:
                    del self.records[name]
                    moved[old.service].add(name)
                if new:
                    self.records[name] = new
                    moved[new.service].add(name)
        for service, names in moved.items():
            self._regroup(service, names)
        changed.update(moved)
        for service in changed:
            self.reconsider(service)
        return changed

    def reconsider(self, name: Name) -> None:
        """Frees the decoded records of an unwanted service, or marks a wanted one for decoding.

        A wanted service that does not fit the budget stays undecoded, and so `may_be_incomplete`.
        """
        budget, entries = self.budget, self._entries(name)
        self.undecoded.discard(name)
        kept = sum([entry.kept_bytes for entry in entries])
        whole = kept + sum([entry.decoded_bytes for entry in entries])
        decoded = bool(entries) and name not in self.rejected and self.wanted(name)
        if decoded and not all(entry.record for entry in entries):
            if decoded := budget.has_room(name, whole - budget.charged(name), wanted=True):
                self.undecoded.add(name)
            else:
                budget.leave_out(name)
        budget.charge(name, whole if decoded else kept, decoded)
        for entry in () if decoded else entries:
            entry.record = None
        newly_wanted = (
            budget.may_lack(name) and name not in budget.prioritized and self.wanted(name)
        )
        if newly_wanted and not self.exports:
            budget.request_listing()

    def _entries(self, name: Name) -> list[Entry]:
        return [self.records[key] for key in self.services.get(name, ())]

    def _regroup(self, service: Name, names: set[Name]) -> None:
        """Updates the list of a service's keys.

        If they have too many backends in total, all of them are rejected, so that the result does
        not depend on the order in which they arrived.
        """
        found = map(self.records.get, names.union(self.services.pop(service, ())))
        entries = [entry for entry in found if entry and entry.service == service]
        rejection = None
        if entries:
            self.services[service] = tuple(sorted(entry.name for entry in entries))
        if len(entries) > 1 and sum(entry.summary.listed for entry in entries) > MAX_BACKENDS:
            reason = f"the service's slices have more than {MAX_BACKENDS:,} endpoints in all"
            rejection = Rejection(f"{'/'.join(service)}-*", reason, service, False, True)
        self.rejected.record(service, rejection)
