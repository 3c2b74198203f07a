"""The desired state of this cluster's etcd: its records, cluster config and sync markers."""

import re
from collections.abc import Callable, Collection, Mapping
from itertools import product

import msgspec

from clustermesh.formats.keyspace import (
    EXPORTS,
    Format,
    data_prefix,
    decode_cluster_config,
    marker_key,
)
from clustermesh.formats.records import Name, RecordError

# A peer's KVStoreMesh waits for the markers of all these, though we leave most of them empty.
_ALWAYS_MARKED = ("identities", "ip", "nodes", EXPORTS, "services")
# The keys of an export's backends. The names of its slices start with that of its derived Service.
_DERIVED_KEY = re.compile(r"cilium/state/\w+/v1/[^/]+/([^/]+)/(derived-[0-9a-v]{10})\b")


class DesiredKeys:
    """The keys and values that an etcd should hold for one cluster.

    `listeners` are called with each key whose record changes, and with `exports_marker` when
    `exports_known` changes. While that is false, the list of exports may be incomplete.
    """

    def __init__(
        self,
        cluster: str,
        cluster_id: int,
        formats: frozenset[Format],
        max_clusters: int,
        exports: bool = False,
    ) -> None:
        self.cluster = cluster
        self.cluster_id = cluster_id
        self.formats = formats
        self.exports = exports
        self.exports_known = not exports
        self.exports_marker = marker_key(cluster, EXPORTS).encode()
        self.config = _cluster_config(cluster_id, formats, max_clusters, exports)
        self.markers = [
            marker_key(cluster, kind).encode() for kind in sorted({*_ALWAYS_MARKED, *formats})
        ]
        self.records: dict[bytes, bytes] = {}
        # The keys of `records` that lie under none of the cluster's prefixes.
        self.single_keys: list[bytes] = []
        # Keys whose Kubernetes object cannot be read. If etcd has a value for one, it stays.
        self.keep_stored: set[bytes] = set()
        self.listeners: list[Callable[[bytes], None]] = []
        self._keys: dict[Name, tuple[bytes, ...]] = {}
        self._owners: dict[bytes, Name] = {}

    @property
    def services(self) -> Collection[Name]:
        """The services that have at least one record."""
        return self._keys.keys()

    def key(self, kind: str, name: Name) -> bytes:
        return (data_prefix(self.cluster, kind) + "/".join(name)).encode()

    def may_be_of_unknown_export(self, key: bytes) -> bool:
        """Whether the key may hold the backends of an export that we have not been able to list."""
        if self.exports_known or key in self.records:
            return False
        match = _DERIVED_KEY.match(key.decode(errors="replace"))
        return match is not None and (match[1], match[2]) not in self._keys

    def replace(self, service: Name, records: Mapping[bytes, bytes]) -> None:
        """Sets a service's records, and removes any others that it had."""
        for key in self._keys.pop(service, ()):
            # A relabelled slice keeps its key, which its new service may have claimed already.
            if key not in records and self._owners.get(key) == service:
                del self._owners[key]
                self.set(key, None)
        for key, value in records.items():
            self._owners[key] = service
            self.set(key, value)
        if records:
            self._keys[service] = tuple(records)

    def set(self, key: bytes, value: bytes | None) -> None:
        """Sets one record, or removes it."""
        if self.records.get(key) != value:
            if value is None:
                del self.records[key]
            else:
                self.records[key] = value
            self._announce(key)

    def set_keep_stored(self, key: bytes, keep: bool) -> None:
        if keep != (key in self.keep_stored):
            (self.keep_stored.add if keep else self.keep_stored.remove)(key)
            self._announce(key)

    def set_exports_known(self, known: bool) -> None:
        if known != self.exports_known:
            self.exports_known = known
            self._announce(self.exports_marker)

    def _announce(self, key: bytes) -> None:
        for listener in self.listeners:
            listener(key)


def is_exporters_config(value: bytes) -> bool:
    """Whether `value` is, byte for byte, a cluster config that our exporter could have written."""
    try:
        cluster_id = decode_cluster_config(value).id
    except RecordError:
        return False
    choices = frozenset(Format), *(frozenset([kind]) for kind in Format)
    options = product(choices, (255, 511), (False, True))
    return any(value == _cluster_config(cluster_id, *each) for each in options)


def _cluster_config(
    cluster_id: int, formats: frozenset[Format], max_clusters: int, exports: bool
) -> bytes:
    capabilities: dict[str, object] = {
        "syncedCanaries": True,
        "maxConnectedClusters": max_clusters,
        "serviceExportsEnabled": exports,
    }
    if Format.ENDPOINT_SLICES in formats:
        capabilities["endpointSlicesExportMode"] = (
            "services-and-endpointslices" if Format.SERVICES in formats else "endpointslices-only"
        )
    return msgspec.json.encode({"id": cluster_id, "capabilities": capabilities})
