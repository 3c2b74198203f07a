"""Cilium's Secret cilium-kvstoremesh, which says how to reach each cached cluster's own etcd."""

from pathlib import Path

from msgspec.structs import replace

from clustermesh.peers.config_dir import ConfigDir
from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.peers.source import PeerList
from clustermesh.peers.tls import Credentials, Pem


class KvStoreMeshSecret(ConfigDir):
    """The `PeerSource` for the Secret cilium-kvstoremesh, a config directory at another path.

    Its files name their certificates by the path at which KVStoreMesh mounts the Secret, and we
    mount cilium-clustermesh there. So a certificate that the Secret holds is read from the Secret.
    """

    def list_peers(self) -> PeerList:
        found = super().list_peers()

        def relocated(pem: Pem | None) -> Pem | None:
            if isinstance(pem, Path) and pem.name in found.names:
                return self.path / pem.name
            return pem

        peers = {
            cluster: replace(config, credentials=Credentials(*map(relocated, config.credentials)))
            if isinstance(config, EtcdConfig)
            else config
            for cluster, config in found.peers.items()
        }
        return replace(found, peers=peers)
