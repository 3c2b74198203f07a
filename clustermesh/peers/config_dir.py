"""Reads Cilium's config directory, which has one file for each peer, named after it.

It is polled, not watched: Kubernetes updates a Secret volume by swapping a hidden symlink, which
changes no visible name.
"""

import os
import stat
from pathlib import Path

import msgspec

from clustermesh.formats.records import MAX_CLUSTERS
from clustermesh.formats.validate import CLUSTER_NAME_RULE, escaped, is_cluster_name
from clustermesh.peers.config_file import MAX_FILE_BYTES, ConfigError, EtcdConfig, read_config

_Signature = tuple[int, ...]


class Scan(msgspec.Struct, frozen=True):
    """One reading of the directory. `peers` has each peer's config, or why it is unusable."""

    peers: dict[str, EtcdConfig | str] = {}
    warnings: tuple[str, ...] = ()
    # Every entry. A peer's file that was overwritten with a certificate is not gone.
    names: frozenset[str] = frozenset()

    @property
    def proves_absence(self) -> bool:
        """Whether a missing file means a removed peer. With no good one, the mount may be bad."""
        return any(isinstance(config, EtcdConfig) for config in self.peers.values())


class ConfigDir:
    def __init__(self, path: Path, local_cluster: str) -> None:
        self.path = path
        self._local_cluster = local_cluster
        self._files: dict[str, tuple[_Signature, EtcdConfig | str | None]] = {}

    def scan(self) -> Scan:
        """Reads only the files that changed since the last scan."""
        try:
            names = sorted(os.listdir(self.path))
        except OSError as error:
            return Scan(warnings=(self._no_peer(error.strerror or "unreadable"),))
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
        return Scan(peers, tuple(warnings), frozenset(self._files))

    def _no_peer(self, cause: str) -> str:
        return (
            f"no peer was found in {self.path} ({cause}), so existing slices stay as they are: "
            "mount Cilium's cilium-clustermesh Secret there, or set --clustermesh-config"
        )

    def _file(self, name: str) -> tuple[_Signature, EtcdConfig | str | None]:
        try:
            info = os.stat(f"{self.path}/{name}")
        except OSError:
            return (), self._read(name)
        signature = (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        known = self._files.get(name)
        # A failure is not remembered, since its cause may lie outside the file.
        if known and known[0] == signature and not isinstance(known[1], str):
            return known
        config = self._read(name) if stat.S_ISREG(info.st_mode) else None
        if config is None and known and known[1] is not None and is_cluster_name(name):
            config = f"{self.path}/{name}: it no longer holds YAML with 'endpoints'"
        return signature, config

    def _read(self, name: str) -> EtcdConfig | str | None:
        """The file's config or its error. None if it is no peer's, such as a certificate."""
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
