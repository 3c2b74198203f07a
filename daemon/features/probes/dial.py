"""Sends probes. A probe is a TCP handshake, which carries no data and is reset at once.

The kernel completes a handshake whether or not this process runs. So a stall of ours can delay the
result of a round, but cannot turn an answer into silence.
"""

import asyncio
import errno
import socket
import struct
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from daemon.features.probes.verdict import Round

# A round has three attempts, and waits this long after each. TCP sends a lost SYN again after one
# second, which leaves the last wait for its answer.
WAITS = (0.4, 0.6, 0.4)

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # so that no port stays in TIME_WAIT
# Linux's IP_RECVERR and IPV6_RECVERR, which queue the ICMP error that ends a connection attempt.
_QUEUE_ERRORS = {
    socket.AF_INET: (socket.IPPROTO_IP, 11),
    socket.AF_INET6: (socket.IPPROTO_IPV6, 25),
}
# EADDRNOTAVAIL is not among these: it means that this Pod lacks the address's IP family.
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


async def probe(first: Sequence[str], addresses: Sequence[str], port: int) -> Round | None:
    """Dials `first`, and all of `addresses` only if none of those answers.

    Returns None if nothing answered and a probe could not be sent, which proves nothing.
    """
    probes = _Probes(port)
    try:
        for attempt, wait in enumerate(WAITS):
            for address in addresses if attempt else first:
                probes.send(address)
            await probes.wait(wait)
            if probes.accepted or probes.reset:
                break
        else:
            if probes.incomplete:
                return None
        return Round(probes.accepted, probes.reset)
    finally:
        probes.close()


class _Probes:
    """The connection attempts of one round, with the round-trip time of each that was answered."""

    def __init__(self, port: int) -> None:
        self.accepted: dict[str, float] = {}
        self.reset: dict[str, float] = {}
        self.incomplete = False
        self._port = port
        self._loop = asyncio.get_running_loop()
        self._pending: dict[str, tuple[socket.socket, float]] = {}
        self._woken = asyncio.Event()

    def send(self, address: str) -> None:
        """Starts a connection, unless one to that address is under way."""
        if address in self._pending:
            return
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            sock = socket.socket(family)
        except OSError as failure:
            self.incomplete |= failure.errno != errno.EAFNOSUPPORT
            return
        sock.setblocking(False)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        if sys.platform == "linux":
            sock.setsockopt(*_QUEUE_ERRORS[family], 1)
        sent_at = time.monotonic()
        error = sock.connect_ex((address, self._port))
        if error == errno.EINPROGRESS:
            self._pending[address] = sock, sent_at
            self._loop.add_writer(sock.fileno(), self._collect, address)
        else:
            self._finish(address, sock, sent_at, error)

    async def wait(self, seconds: float) -> None:
        """Waits that long, or until there is an answer and no attempt is still under way."""
        # The loop's own clock stands still during a stall, so its timers can come early.
        deadline = time.monotonic() + seconds
        while not self._settled and (left := deadline - time.monotonic()) > 0:
            self._woken.clear()
            timer = self._loop.call_later(max(left, 0.001), self._woken.set)
            try:
                await self._woken.wait()
            finally:
                timer.cancel()
        for address in list(self._pending):  # after a stall, timers run before sockets are polled
            self._collect(address)

    def close(self) -> None:
        for sock, _ in self._pending.values():
            self._loop.remove_writer(sock.fileno())
            sock.close()

    @property
    def _settled(self) -> bool:
        return bool(self.accepted or self.reset) and not self._pending

    def _collect(self, address: str) -> None:
        """Takes the result of an attempt, if it has one."""
        sock, sent_at = self._pending[address]
        # Connecting again gives the first attempt's result, and sends nothing.
        error = sock.connect_ex((address, self._port))
        if error != errno.EALREADY:
            del self._pending[address]
            self._loop.remove_writer(sock.fileno())
            self._finish(address, sock, sent_at, error)

    def _finish(self, address: str, sock: socket.socket, sent_at: float, error: int) -> None:
        with sock:
            # The server may already have accepted the connection and ended it.
            if error in (0, errno.EISCONN, errno.ECONNRESET, errno.EPIPE):
                self.accepted[address] = time.monotonic() - sent_at
            elif error == errno.ECONNREFUSED and not _got_icmp_error(sock):
                self.reset[address] = time.monotonic() - sent_at
            self.incomplete |= error in _OUT_OF_RESOURCES
        if self._settled:
            self._woken.set()


def _got_icmp_error(sock: socket.socket) -> bool:
    """Whether a refusal came as ICMP, as from a firewall, and not as a reset from the Pod."""
    if sys.platform == "linux":
        with suppress(OSError):
            sock.recvmsg(0, 0, socket.MSG_ERRQUEUE)
            return True
    return False
