"""What a cluster wants an etcd to hold: its records, its cluster config and its sync markers."""

from collections.abc import Callable, Collection, Mapping

import msgspec

from clustermesh.keyspace import Format, data_prefix, decode_cluster_config, marker_key
from clustermesh.records import Name, RecordError

# A peer's KVStoreMesh waits for the markers of all these, though we leave most of them empty.
_ALWAYS_MARKED = ("identities", "ip", "nodes", "serviceexports", "services")


class DesiredKeys:
    """The keys and values that an etcd should hold for one cluster.

    `listeners` are told each key whose record changes.
    """

    def __init__(
        self, cluster: str, cluster_id: int, formats: frozenset[Format], max_clusters: int
    ) -> None:
        self.cluster = cluster
        self.cluster_id = cluster_id
        self.formats = formats
        self.config = _cluster_config(cluster_id, formats, max_clusters)
        self.markers = [
            marker_key(cluster, kind).encode() for kind in sorted({*_ALWAYS_MARKED, *formats})
        ]
        self.records: dict[bytes, bytes] = {}
        self.listeners: list[Callable[[bytes], None]] = []
        self._keys: dict[Name, tuple[bytes, ...]] = {}
        self._owners: dict[bytes, Name] = {}

    @property
    def services(self) -> Collection[Name]:
        """Those that have a record."""
        return self._keys.keys()

    def key(self, kind: Format, name: Name) -> bytes:
        return (data_prefix(self.cluster, kind) + "/".join(name)).encode()

    def replace(self, service: Name, records: Mapping[bytes, bytes]) -> None:
        """Makes these all the records of the service."""
        for key in self._keys.pop(service, ()):
            # A relabelled slice keeps its key, which its new service may have claimed already.
            if key not in records and self._owners.get(key) == service:
                del self.records[key], self._owners[key]
                self._announce(key)
        for key, value in records.items():
            self._owners[key] = service
            if self.records.get(key) != value:
                self.records[key] = value
                self._announce(key)
        if records:
            self._keys[service] = tuple(records)

    def _announce(self, key: bytes) -> None:
        for listener in self.listeners:
            listener(key)


def is_exporters_config(value: bytes) -> bool:
    """Whether an exporter could have written that cluster config."""
    try:
        cluster_id = decode_cluster_config(value).id
    except RecordError:
        return False
    choices = frozenset(Format), *(frozenset([kind]) for kind in Format)
    return any(value == _cluster_config(cluster_id, f, n) for f in choices for n in (255, 511))


def _cluster_config(cluster_id: int, formats: frozenset[Format], max_clusters: int) -> bytes:
    capabilities: dict[str, object] = {
        "syncedCanaries": True,
        "maxConnectedClusters": max_clusters,
        "serviceExportsEnabled": False,
    }
    if Format.ENDPOINT_SLICES in formats:
        capabilities["endpointSlicesExportMode"] = (
            "services-and-endpointslices" if Format.SERVICES in formats else "endpointslices-only"
        )
    return msgspec.json.encode({"id": cluster_id, "capabilities": capabilities})
