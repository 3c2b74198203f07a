"""The validity periods of the certificates that we use for a peer, for metrics."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from clustermesh.formats.records import MAX_CLUSTERS
from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.peers.tls import Pem, certificates_in


class Validity(NamedTuple):
    """A certificate's validity period in Unix time. `end` is first, so these sort by expiry."""

    end: float
    start: float


def validities(config: EtcdConfig) -> Iterator[tuple[str, Validity]]:
    """The current validity of the "client" certificate and the "ca", unless it is unreadable."""
    cert, _, ca = config.credentials
    # A chain expires with its earliest certificate. A CA bundle works until its latest expires.
    for kind, pem, choose in (("client", cert, min), ("ca", ca, max)):
        if pem and (found := _read(pem)):
            yield kind, choose(found)


def _read(pem: Pem) -> tuple[Validity, ...]:
    try:
        return _parse(pem.read_bytes())
    except OSError:
        return ()


@lru_cache(maxsize=4 * MAX_CLUSTERS)
def _parse(bundle: bytes) -> tuple[Validity, ...]:
    return tuple(
        Validity(each.not_valid_after_utc.timestamp(), each.not_valid_before_utc.timestamp())
        for each in certificates_in(bundle)
    )
