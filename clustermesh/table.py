"""The last good record under each key of one cluster's prefix, merged by service."""

from collections import Counter

import msgspec
import structlog

from clustermesh.keyspace import ClusterConfig, Format
from clustermesh.records import Name, Record, RecordError, merge, without_losses
from clustermesh.service_format import decode_service
from clustermesh.slice_format import decode_slice
from clustermesh.validate import escaped, is_dns_label, is_dns_subdomain

log = structlog.get_logger()


class Rejection(msgspec.Struct, frozen=True):
    """A key whose current value is refused. `key` and `reason` are escaped.

    `service` is what it would have spoken for. Its name is empty where the value alone could
    have told, and so is its namespace where not even the key makes sense.
    """

    key: str
    reason: str
    service: Name
    has_last_good: bool
    casts_doubt: bool  # we may have missed a good value, or never had one


class Table:
    """Keys are given without the prefix. `put` and `delete` return the services they changed."""

    def __init__(self, cluster: str, config: ClusterConfig) -> None:
        self.cluster = cluster
        self.config = config
        self.records: dict[Name, Record] = {}
        self.services: dict[Name, tuple[Name, ...]] = {}  # to the sorted keys of their records
        self.rejected: dict[bytes, Rejection] = {}
        self.doubts: Counter[Name] = Counter()  # `service` of each rejection that casts doubt

    def service(self, name: Name) -> Record | None:
        keys = self.services.get(name)
        return merge([self.records[key] for key in keys]) if keys else None

    def in_doubt(self, name: Name) -> bool:
        """Whether an unreadable key may hold backends of this service that we never saw."""
        return name in self.doubts or (name[0], "") in self.doubts

    def put(
        self, key: bytes, value: bytes, *, earlier: "Table | None" = None, gains_only: bool = False
    ) -> set[Name]:
        """`earlier` is the table that this one will replace; its last good values carry over."""
        name = self._name(key)
        source = earlier if earlier and earlier.config.format is self.config.format else self
        previous = source.records.get(name) if name else None
        known = source.rejected.get(key)
        changed = self._clear_rejection(key)
        try:
            if name is None:
                raise RecordError("its key does not end in a valid namespace and name")
            record = self._decode(name, value, previous)
        except RecordError as error:
            service = previous.service if previous else self._service_of(name)
            # Between two listings there may have been a better value, which a leader has written.
            doubt = known.casts_doubt if known else previous is None or earlier is not None
            rejection = Rejection(escaped(key, 320), str(error), service, bool(previous), doubt)
            changed |= self._reject(key, rejection, known)
            return changed | self._set(name, previous) if name else changed
        if record.drops and record.drops != (previous and previous.drops):
            self._log_drops(record)
        if gains_only and previous:
            record = without_losses(previous, record)
        return changed | self._set(name, previous if record == previous else record)

    def delete(self, key: bytes) -> set[Name]:
        name = self._name(key)
        return self._clear_rejection(key) | (self._set(name, None) if name else set())

    def _name(self, key: bytes) -> Name | None:
        namespace, _, name = key.decode(errors="replace").partition("/")
        is_name = is_dns_label if self.config.format is Format.SERVICES else is_dns_subdomain
        return (namespace, name) if is_dns_label(namespace) and is_name(name) else None

    def _service_of(self, name: Name | None) -> Name:
        if name is None:
            return "", ""
        return name if self.config.format is Format.SERVICES else (name[0], "")

    def _decode(self, name: Name, value: bytes, previous: Record | None) -> Record:
        if self.config.format is Format.SERVICES:
            return decode_service(self.cluster, name, value, previous)
        return decode_slice(self.cluster, self.config.id, name, value, previous)

    def _set(self, key: Name, new: Record | None) -> set[Name]:
        old = self.records.get(key)
        if new is old:
            return set()
        if old:
            del self.records[key]
            if others := tuple(other for other in self.services.pop(old.service) if other != key):
                self.services[old.service] = others
        if new:
            self.records[key] = new
            self.services[new.service] = tuple(sorted((*self.services.get(new.service, ()), key)))
        return {record.service for record in (old, new) if record}

    def _reject(self, key: bytes, rejection: Rejection, known: Rejection | None) -> set[Name]:
        self.rejected[key] = rejection
        if rejection.casts_doubt:
            self.doubts[rejection.service] += 1
        if rejection != known:
            log.warning(
                "rejected a record",
                cluster=self.cluster,
                key=rejection.key,
                reason=rejection.reason,
                last_good_kept=rejection.has_last_good,
            )
        return {rejection.service}

    def _clear_rejection(self, key: bytes) -> set[Name]:
        rejection = self.rejected.pop(key, None)
        if rejection is None:
            return set()
        if rejection.casts_doubt:
            self.doubts[rejection.service] -= 1
            if not self.doubts[rejection.service]:
                del self.doubts[rejection.service]
        return {rejection.service}

    def _log_drops(self, record: Record) -> None:
        first = record.drops[0]
        log.warning(
            "dropped part of a record",
            cluster=self.cluster,
            service="/".join(record.service),
            drops=len(record.drops),
            address=first.address,
            reason=first.reason,
            detail=first.detail,
        )
