"""A peer's services and exports after decoding and validation, whatever their format in etcd."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum

import msgspec
from msgspec.structs import replace

MAX_CLUSTERS = 511
MAX_RECORD_BYTES = 16 * 1024 * 1024
MAX_BACKENDS = 50_000
MAX_PORTS = 1000

# The types of an export.
CLUSTERSET_IP = "ClusterSetIP"
HEADLESS = "Headless"

Name = tuple[str, str]  # namespace, name


class RecordError(ValueError):
    """A record is invalid, and is rejected as a whole."""


class UnusedRecordError(RecordError):
    """A valid record that is of no use to us, such as an FQDN slice. It is skipped."""


class Port(msgspec.Struct, frozen=True, gc=False, order=True):
    name: str
    number: int
    protocol: str = "TCP"
    app_protocol: str = ""


class Backend(msgspec.Struct, frozen=True, gc=False):
    """One remote endpoint. Its `ports` are sorted, and their names are unique."""

    address: str
    ports: tuple[Port, ...] = ()
    hostname: str = ""
    zone: str = ""
    for_zones: tuple[str, ...] = ()
    ready: bool = True
    serving: bool = True
    terminating: bool = False


class DropReason(StrEnum):
    """Why something was dropped. A bad address drops the backend; the rest only that field."""

    INVALID_ADDRESS = "InvalidAddress"
    FORBIDDEN_ADDRESS = "ForbiddenAddress"
    DUPLICATE_ADDRESS = "DuplicateAddress"
    INVALID_HOSTNAME = "InvalidHostname"
    INVALID_ZONE = "InvalidZone"
    INVALID_PORT = "InvalidPort"


class Drop(msgspec.Struct, frozen=True, gc=False):
    """Something left out of a record. Remote text in it is already escaped and cut short."""

    address: str
    reason: str
    detail: str


class Original(msgspec.Struct, frozen=True, gc=False):
    """A large JSON record as written, so that its next version is decoded only where it differs."""

    entries: tuple[dict[str, msgspec.Raw], ...]
    backends: dict[str, Backend]


class Export(msgspec.Struct, frozen=True):
    """One cluster's Multi-Cluster Services export. Unset fields are empty or zero."""

    cluster: str
    namespace: str
    name: str
    created: datetime  # of the ServiceExport, in UTC and whole seconds
    type: str = CLUSTERSET_IP
    ports: tuple[Port, ...] = ()  # in the Service's order
    session_affinity: str = "None"
    affinity_timeout: int = 0  # seconds; set exactly when the affinity is ClientIP
    internal_traffic_policy: str = ""
    traffic_distribution: str = ""
    ip_families: tuple[str, ...] = ()  # Cilium publishes them from 1.19
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}


class Record(msgspec.Struct, frozen=True, gc=False):
    """The content of one key: backends of `service`, one for each address, or else its export."""

    service: Name
    backends: tuple[Backend, ...] = ()
    drops: tuple[Drop, ...] = ()
    shared: bool = True
    original: Original | None = None
    export: Export | None = None


# A cache of merged port sets, keyed by the `id` of both inputs. Each value also holds the inputs,
# so that Python cannot reuse their ids.
_Unions = dict[tuple[int, int], tuple[tuple[Port, ...], ...]]


def merge(records: Sequence[Record]) -> Record:
    """Merges the records of one service's keys into one record, with each address once."""
    if len(records) == 1:
        return records[0]
    backends: dict[str, Backend] = {}
    unions: _Unions = {}
    for record in records:
        for backend in record.backends:
            if (duplicate := backends.setdefault(backend.address, backend)) is not backend:
                backends[backend.address] = _join(duplicate, backend, unions)
    drops = tuple(drop for record in records for drop in record.drops)
    return Record(records[0].service, tuple(backends.values()), drops)


def liveness(backend: Backend) -> tuple[bool, ...]:
    """A sort key for backends with the same address: the highest is the one to keep."""
    return backend.ready, backend.serving, not backend.terminating


def _join(one: Backend, other: Backend, unions: _Unions) -> Backend:
    """Merges an address that is in two slices, as while it moves or when a new pod reuses it."""
    if liveness(one) != liveness(other):
        return max(one, other, key=liveness)
    # A slice's backends share their ports, so thousands of duplicates need only one union.
    key = id(one.ports), id(other.ports)
    if key not in unions:
        ports = {port.name: port for port in other.ports + one.ports}
        unions[key] = tuple(sorted(ports.values())), one.ports, other.ports
    return replace(one, ports=unions[key][0])


def without_losses(old: Record, new: Record) -> Record:
    """Returns `new` with the missing backends of `old` kept, since a stale peer may remove none."""
    if old.service != new.service or not new.shared:
        return old
    return replace(new, backends=with_gains(old.backends, new.backends))


def with_gains(old: Iterable[Backend], new: Iterable[Backend]) -> tuple[Backend, ...]:
    """Returns all of `old`, updated from `new`, plus the added backends up to MAX_BACKENDS."""
    backends = {backend.address: backend for backend in old}
    room = max(len(backends), MAX_BACKENDS)
    backends.update({backend.address: backend for backend in new})
    return tuple(backends.values())[:room]
