"""Cilium's config directory: a file for each peer, with its certificates beside it."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from lab.host.files import write_atomically
from lab.pki import Identity

Aliases = Mapping[str, Sequence[str]]


def peer_file(endpoints: Sequence[str], identity: Identity, aliases: Aliases | None = None) -> str:
    """The YAML of a peer's config file, which `clustermesh-sync export --etcd-config` reads too."""
    document: dict[str, Any] = {
        "endpoints": list(endpoints),
        "trusted-ca-file": str(identity.ca),
        "cert-file": str(identity.cert),
        "key-file": str(identity.key),
    }
    if aliases:
        document["cilium-host-aliases"] = [
            {"hostname": hostname, "ips": list(ips)} for hostname, ips in aliases.items()
        ]
    return yaml.safe_dump(document, sort_keys=False)


class ConfigDirectory:
    """Writes the directory of peer files that the daemon reads.

    With `secret_volume`, each change swaps a `..data` symlink, as the kubelet does. `mount` is
    where the reader sees the directory, if that is not `path`.
    """

    def __init__(
        self, path: Path, *, secret_volume: bool = False, mount: Path | None = None
    ) -> None:
        self.path = path
        self._secret_volume = secret_volume
        self._mount = mount or path.absolute()
        path.mkdir(parents=True, exist_ok=True)

    def add(
        self,
        cluster: str,
        endpoints: Sequence[str],
        identity: Identity,
        aliases: Aliases | None = None,
    ) -> None:
        """Writes or replaces a peer's file, and copies of its certificates."""
        ca, cert, key = _certificate_names(cluster)
        mounted = Identity(self._mount / ca, self._mount / cert, self._mount / key)
        self.update(
            {
                ca: identity.ca.read_bytes(),
                cert: identity.cert.read_bytes(),
                key: identity.key.read_bytes(),
                cluster: peer_file(endpoints, mounted, aliases).encode(),
            }
        )

    def remove(self, cluster: str) -> None:
        self.update(dict.fromkeys([cluster, *_certificate_names(cluster)]))

    def update(self, files: Mapping[str, bytes | None]) -> None:
        """Writes files in the directory, by name. A value of None removes that file."""
        if self._secret_volume:
            self._swap(files)
        for name, content in files.items():
            path = self.path / name
            if content is None:
                path.unlink(missing_ok=True)
            elif not self._secret_volume:
                write_atomically(path, content, 0o644)
            elif not path.is_symlink():
                path.symlink_to(Path("..data", name))

    def _swap(self, files: Mapping[str, bytes | None]) -> None:
        link, draft = self.path / "..data", self.path / "..data_tmp"
        old = link.resolve() if link.exists() else None
        kept = {file.name: file.read_bytes() for file in old.iterdir()} if old else {}
        new = Path(tempfile.mkdtemp(prefix="..", dir=self.path))
        new.chmod(0o755)
        for name, content in {**kept, **files}.items():
            if content is not None:
                (new / name).write_bytes(content)
        draft.symlink_to(new.name)
        draft.replace(link)
        if old:
            shutil.rmtree(old)


def _certificate_names(cluster: str) -> tuple[str, str, str]:
    stem = f"{cluster}.etcd-client"
    return f"{stem}-ca.crt", f"{stem}.crt", f"{stem}.key"
