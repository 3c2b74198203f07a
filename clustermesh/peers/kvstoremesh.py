"""Reads Cilium's Secret cilium-kvstoremesh, which names each cached cluster's own etcd."""

from pathlib import Path

from msgspec.structs import replace

from clustermesh.peers.config_dir import ConfigDir
from clustermesh.peers.config_file import EtcdConfig


def source_configs(directory: ConfigDir) -> dict[str, EtcdConfig | str]:
    """Each source's config, or why its file is unusable. A missing directory has none.

    KVStoreMesh mounts this Secret where we mount cilium-clustermesh, and the files name their
    certificates by that path. So a certificate that the Secret holds is read from the Secret.
    """
    scan = directory.scan()

    def located(path: Path | None) -> Path | None:
        return directory.path / path.name if path and path.name in scan.names else path

    return {
        cluster: config
        if isinstance(config, str)
        else replace(
            config,
            ca_file=located(config.ca_file),
            cert_file=located(config.cert_file),
            key_file=located(config.key_file),
        )
        for cluster, config in scan.peers.items()
    }
