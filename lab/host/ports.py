"""Loopback ports that no other lab, test worker or outgoing connection will take.

Asking the kernel for port 0 gives an ephemeral port, which any client may get while a server
restarts. So each process claims blocks below that range, and hands out each port once.
"""

import random
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab.errors import LabError

LOOPBACK = "127.0.0.1"
_BLOCK = 32
_USABLE = range(12000, 30000, _BLOCK)

_claims: list[socket.socket] = []


@dataclass(frozen=True)
class Host:
    """Where a server runs: on the machine's loopback, or in the network namespace of a node."""

    address: str = LOOPBACK
    listen: str = LOOPBACK
    # A command prefix, such as nsenter, that runs the server in that network namespace.
    enter: tuple[str, ...] = ()


MACHINE = Host()


def free_port() -> int:
    for port in _candidates:
        if _is_free(port):
            return port
    raise LabError(f"no port from {_USABLE.start} to {_USABLE.stop} is free on {LOOPBACK}")


def _claimed_ports() -> Iterator[int]:
    low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    blocks = list(_USABLE)
    # Test workers seed the global generator alike, so with it all would try the same block.
    random.SystemRandom().shuffle(blocks)
    # Blocks inside the kernel's ephemeral range come last, since that range may cover them all.
    blocks.sort(key=lambda first: low - _BLOCK < first <= high)
    for first in blocks:
        # An abstract socket's name is unique among all users, and is freed when we die.
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0clustermesh-lab-ports-{first}")
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        yield from range(first, first + _BLOCK)


def _is_free(port: int) -> bool:
    try:
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            with socket.socket(type=kind) as probe:
                probe.bind((LOOPBACK, port))
    except OSError:
        return False
    return True


_candidates = _claimed_ports()
