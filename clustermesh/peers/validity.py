"""When the certificates that a peer's file names are valid."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from clustermesh.formats.records import MAX_CLUSTERS
from clustermesh.peers.config_file import EtcdConfig
from clustermesh.peers.tls import certificates_in


class Validity(NamedTuple):
    """Unix times."""

    end: float
    start: float


def validities(config: EtcdConfig) -> Iterator[tuple[str, Validity]]:
    """That of `client` and of `ca`, as their files are now. An unusable file is left out."""
    # A chain ends with its first link to expire. A bundle holds an old CA beside the new one.
    for kind, path, choose in (("client", config.cert_file, min), ("ca", config.ca_file, max)):
        if path and (found := _in_file(path)):
            yield kind, choose(found)


def _in_file(path: Path) -> tuple[Validity, ...]:
    try:
        info = path.stat()
        return _parse(path, (info.st_ino, info.st_size, info.st_ctime_ns))
    except OSError:
        return ()


@lru_cache(maxsize=4 * MAX_CLUSTERS)
def _parse(path: Path, _version: tuple[int, ...]) -> tuple[Validity, ...]:
    return tuple(
        Validity(each.not_valid_after_utc.timestamp(), each.not_valid_before_utc.timestamp())
        for each in certificates_in(path.read_bytes())
    )
