"""Where Cilium keeps things in etcd, and the cluster config that says which of them to read."""

from enum import StrEnum

import msgspec

from clustermesh.formats.gojson import NULL, fields, scalar
from clustermesh.formats.records import MAX_CLUSTERS, RecordError

HEARTBEAT_KEY = "cilium/.heartbeat"
# The other kinds of record that we read, as keys name them: Multi-Cluster Services exports, nodes.
EXPORTS = "serviceexports"
NODES = "nodes"


class Format(StrEnum):
    """The two record formats. Each value is the format's name in a key."""

    SERVICES = "services"
    ENDPOINT_SLICES = "endpointslices"


class ClusterConfig(msgspec.Struct, frozen=True):
    """The key in which a cluster publishes its ID and its capabilities."""

    id: int = 0
    synced_canaries: bool = False  # whether its writer puts sync markers
    cached: bool = False  # whether this is KVStoreMesh's copy
    format: Format = Format.SERVICES
    exports_enabled: bool | None = None  # None if its writer does not support exports

    @property
    def has_exports(self) -> bool:
        """Whether the writer supports exports. Like Cilium, we then read them even if disabled."""
        return self.exports_enabled is not None


def config_key(cluster: str) -> str:
    return f"cilium/cluster-config/{cluster}"


def markers_prefix(cluster: str) -> str:
    return f"cilium/synced/{cluster}/"


def marker_key(cluster: str, kind: str, cached: bool = False) -> str:
    """The key of a sync marker, which a writer puts once it has written all records of a kind."""
    return markers_prefix(cluster) + _root(kind, cached)


def data_prefix(cluster: str, kind: str, cached: bool = False) -> str:
    """The prefix of a cluster's records. It ends in a slash, or `eu` would also match `eu2`."""
    return f"{_root(kind, cached)}/{cluster}/"


def _root(kind: str, cached: bool) -> str:
    return f"cilium/{'cache' if cached else 'state'}/{kind}/v1"


def decode_cluster_config(value: bytes) -> ClusterConfig:
    """Decodes the value under `config_key`. Raises RecordError."""
    config = fields(value, "the cluster config")
    capabilities = fields(config.get("capabilities", NULL), "capabilities")
    cluster_id = scalar(config, "id", 0)
    if not 0 <= cluster_id <= MAX_CLUSTERS:
        raise RecordError(f"id is not between 1 and {MAX_CLUSTERS}")
    # Slices carry conditions, so they are preferred. As in Cilium, any mode means it has slices.
    has_slices = scalar(capabilities, "endpointSlicesExportMode", "")
    knows_exports = capabilities.get("serviceexportsenabled", NULL) != NULL
    return ClusterConfig(
        cluster_id,
        scalar(capabilities, "syncedCanaries", False),
        scalar(capabilities, "cached", False),
        Format.ENDPOINT_SLICES if has_slices else Format.SERVICES,
        scalar(capabilities, "serviceExportsEnabled", False) if knows_exports else None,
    )
