"""Reads Cilium's config directory, which has one file for each peer, named after it.

It is polled, not watched: Kubernetes updates a Secret volume by swapping a hidden symlink, which
changes no visible name.
"""

import os
import stat
from pathlib import Path

from clustermesh.formats.records import MAX_CLUSTERS
from clustermesh.formats.validate import CLUSTER_NAME_RULE, escaped, is_cluster_name
from clustermesh.peers.config_file import MAX_FILE_BYTES, ConfigError, read_config
from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.peers.source import PeerList

_Signature = tuple[int, ...]  # the fields of `stat` that change whenever a file does


class ConfigDir:
    """The `PeerSource` for Cilium's config directory."""

    def __init__(self, path: Path, local_cluster: str) -> None:
        self.path = path
        self._local_cluster = local_cluster
        self._files: dict[str, tuple[_Signature, EtcdConfig | str | None]] = {}

    @property
    def location(self) -> str:
        return str(self.path)

    def list_peers(self) -> PeerList:
        """Lists the directory, and parses the files that have changed since the last call."""
        try:
            names = sorted(os.listdir(self.path))
        except OSError as error:
            return PeerList(warnings=(self._no_peer(error.strerror or "unreadable"),))
        self._files = {
            name: self._file(name)
            for name in names
            if name != self._local_cluster and not name.startswith(".")
        }
        peers: dict[str, EtcdConfig | str] = {}
        warnings = []
        for name, (_, config) in self._files.items():
            if config is None:
                continue
            if not is_cluster_name(name):
                warnings.append(
                    f"{self.path}/{escaped(name)} is ignored: name the file after its cluster, "
                    f"in {CLUSTER_NAME_RULE}"
                )
            elif len(peers) < MAX_CLUSTERS:
                peers[name] = config
            else:
                peers[name] = f"{self.path}/{name}: a mesh has at most {MAX_CLUSTERS} clusters"
        if not peers:
            warnings.append(self._no_peer("no file is named after a remote cluster"))
        # A directory without one usable peer may just be mounted wrongly.
        complete = any(isinstance(config, EtcdConfig) for config in peers.values())
        return PeerList(peers, complete, frozenset(self._files), tuple(warnings))

    def _no_peer(self, cause: str) -> str:
        return (
            f"no peer was found in {self.path} ({cause}), so existing slices stay as they are: "
            "put a file for each peer there (with Cilium, mount its Secret cilium-clustermesh), "
            "or set --clustermesh-config"
        )

    def _file(self, name: str) -> tuple[_Signature, EtcdConfig | str | None]:
        try:
            info = os.stat(f"{self.path}/{name}")
        except OSError:
            return (), self._read(name)
        signature = (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        known = self._files.get(name)
        # A file that failed is read again, since the cause may have been temporary (EMFILE).
        if known and known[0] == signature and not isinstance(known[1], str):
            return known
        config = self._read(name) if stat.S_ISREG(info.st_mode) else None
        if config is None and known and known[1] is not None and is_cluster_name(name):
            config = f"{self.path}/{name}: it no longer holds YAML with 'endpoints'"
        return signature, config

    def _read(self, name: str) -> EtcdConfig | str | None:
        """The file's config or its error. None for another kind of file, such as a certificate."""
        path = self.path / name
        try:
            with path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES)
        except OSError:
            content = b""
        if b"endpoints:" not in content and (
            b"-----BEGIN " in content or not is_cluster_name(name)
        ):
            return None
        try:
            return read_config(path)
        except ConfigError as error:
            return str(error)
