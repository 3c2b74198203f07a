"""The Peer kind, and the ConfigMap in which a cluster publishes the Peer that describes it."""

import msgspec

from kube.mcs import DatedMeta
from kube.types import Condition, Model, Object, Resource

# The names of the exporter's Service, and of the Secret that holds the cluster's CA.
MESH_SERVICE = "clustermesh-sync-mesh"
CA_SECRET = "clustermesh-sync-ca"
# This ConfigMap has only public data, so that no command has to read that Secret.
IDENTITY = "clustermesh-sync-identity"
# On that ConfigMap: the fingerprint of the CA that is to be replaced.
ROTATE_ANNOTATION = "clustermesh-sync.dev/rotate"

# The types of a Peer's conditions.
ACCEPTED = "Accepted"  # its spec is valid, and clashes with no other Peer
CONNECTED = "Connected"  # we read its records
MUTUAL = "Mutual"  # it reads ours
PODS_REACHABLE = "PodsReachable"  # its Pods answer our probes
OWN_ENTRY = "local"  # the state of the Peer that describes this cluster


class PeerSpec(Model, frozen=True):
    cluster_id: int = msgspec.field(default=0, name="clusterID")
    endpoints: tuple[str, ...] = ()
    ca: str = ""  # in PEM; several certificates while one replaces another
    pod_cidrs: tuple[str, ...] = msgspec.field(default=(), name="podCIDRs")


class DrainStatus(Model, frozen=True):
    """What a cluster last declared of its own drain, and how far an importer has followed that."""

    drained: bool = False
    reason: str = ""
    id: str = ""
    applied: bool = False  # the importer's slices show it
    spared_services: int = 0
    spared: tuple[str, ...] = ()  # the first few


class Seen(Model, frozen=True):
    """How a peer sees this cluster."""

    pods: str = ""
    drain: DrainStatus | None = None


class PeerStatus(Model, frozen=True):
    state: str = ""  # as `status` shows it
    pods: str = ""  # the verdict on its Pod network
    drain: DrainStatus | None = None  # this is what remembers its drain across our restarts
    # These four come from the peer's member record.
    version: str = ""
    peers: tuple[str, ...] = ()  # the clusters that it has Peers for
    trusts: tuple[str, ...] = ()  # the fingerprints of this cluster's CAs which it trusts
    seen: Seen | None = None
    conditions: tuple[Condition, ...] = ()


class Peer(Object, frozen=True):
    metadata: DatedMeta
    spec: PeerSpec = PeerSpec()
    status: PeerStatus = PeerStatus()


class IdentityData(Model, frozen=True):
    """What a cluster says of itself. The exporter keeps it current."""

    name: str = ""
    cluster_id: str = msgspec.field(default="", name="clusterID")
    endpoints: str = ""  # with commas between them; empty until its Service has an address
    ca: str = ""  # every CA that its peers are to trust, in PEM
    signing: str = ""  # the fingerprint of the CA that signs now

    @property
    def number(self) -> int:
        """The cluster's ID, or 0 if it is not known."""
        return int(self.cluster_id) if self.cluster_id.isdecimal() else 0


class Identity(Object, frozen=True):
    data: IdentityData = IdentityData()


PEERS = Resource("clustermesh-sync.dev/v1alpha1", "peers", Peer, "Peer")
IDENTITIES = Resource("v1", "configmaps", Identity)
