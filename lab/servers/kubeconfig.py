"""Writing kubeconfig files."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from lab.host.files import write_atomically
from lab.pki import Identity


def write_kubeconfig(
    path: Path, server: str, ca: Path, user: Identity | str | Path, namespace: str = "default"
) -> Path:
    """Writes a kubeconfig with one context, named `lab`.

    `user` is a client certificate, a token, or a token's file. Certificates are embedded, so the
    file can be copied out of a container.
    """
    if isinstance(user, Identity):
        login = {"client-certificate-data": _embed(user.cert), "client-key-data": _embed(user.key)}
    else:
        login = {"tokenFile" if isinstance(user, Path) else "token": str(user)}
    cluster = {"server": server, "certificate-authority-data": _embed(ca)}
    context = {"cluster": "lab", "user": "lab", "namespace": namespace}
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": login}],
        "contexts": [{"name": "lab", "context": context}],
    }
    write_atomically(path, yaml.safe_dump(document).encode())
    return path


def merge_kubeconfigs(path: Path, files: Mapping[str, Path]) -> Path:
    """Merges kubeconfigs into one, with a context for each key of `files`. The first is current."""
    document: dict[str, Any] = {"apiVersion": "v1", "kind": "Config"}
    for name, file in files.items():
        source = yaml.safe_load(file.read_text())
        source["contexts"][0]["context"].update(cluster=name, user=name)
        document.setdefault("current-context", name)
        for section in ("clusters", "users", "contexts"):
            document.setdefault(section, []).append(source[section][0] | {"name": name})
    write_atomically(path, yaml.safe_dump(document).encode())
    return path


def _embed(file: Path) -> str:
    return b64encode(file.read_bytes()).decode()
