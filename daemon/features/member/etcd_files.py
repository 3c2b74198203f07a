"""Writes the configuration of the etcd in an exporter's Pod. The Pod's init container runs it.

etcd derives its cluster ID from a token. A reader that finds the same ID as before resumes at its
old revision, so an etcd that starts empty needs a token that no reader has seen. etcd's image has
no shell to make one, and a Pod's UID stays the same when a reboot empties its memory volume.
"""

import json
import secrets
import sys
from pathlib import Path

SERVER_FILE = "server.json"  # for etcd's --config-file
CLIENT_FILE = "etcd.yaml"  # for the exporter's --etcd-config
# etcd 3.4 accepts only HOST:PORT here. It makes a socket of that name in its working directory.
CLIENT_URL = "unix://client.sock:0"
_PEER_URL = "unix://peer.sock:0"
_TOKEN = "initial-cluster-token"


def write_files(directory: Path, quota_mib: int) -> None:
    """Writes both files. etcd must be started with `directory` as its working directory."""
    (directory / CLIENT_FILE).write_text(json.dumps({"endpoints": [CLIENT_URL]}))
    settings = {
        "name": "mesh",
        "data-dir": "data",
        "listen-client-urls": CLIENT_URL,
        "advertise-client-urls": CLIENT_URL,
        "listen-peer-urls": _PEER_URL,
        "initial-advertise-peer-urls": _PEER_URL,
        "initial-cluster": f"mesh={_PEER_URL}",
        "enable-grpc-gateway": False,
        "quota-backend-bytes": quota_mib << 20,
        # The Raft log is in memory too, and only a snapshot shortens it.
        "snapshot-count": 200,
        "snapshot-catchup-entries": 100,  # an etcd that lacks this setting keeps 5000
        "max-wals": 1,
        # A lone member elects itself only after this many milliseconds.
        "election-timeout": 500,
        "logger": "zap",
        "log-level": "warn",
    }
    _write_with_new_token(directory, settings)


def renew_token(directory: Path) -> None:
    """Gives etcd's next start a new token, which it uses only if it has lost its data.

    Raises OSError, or ValueError if the file is not JSON.
    """
    _write_with_new_token(directory, json.loads((directory / SERVER_FILE).read_text()))


def _write_with_new_token(directory: Path, settings: dict[str, object]) -> None:
    draft = directory / f"{SERVER_FILE}.new"  # so that etcd never reads half a file
    draft.write_text(json.dumps(settings | {_TOKEN: secrets.token_hex(16)}, indent=2))
    draft.replace(directory / SERVER_FILE)


if __name__ == "__main__":
    write_files(Path(sys.argv[1]), int(sys.argv[2]))
