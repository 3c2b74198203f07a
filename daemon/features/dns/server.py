"""Carries DNS messages over UDP and TCP."""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import cast

from daemon.runtime.serving.address import split_address
from daemon.runtime.serving.listen import listen

_MAX_CONNECTIONS = 512
_IDLE_SECONDS = 30.0  # longer than CoreDNS keeps an unused connection, so that it closes first
_DATAGRAMS_PER_TURN = 32
_RECEIVE_BUFFER = 1 << 20  # holds a burst that comes while a large answer is rendered
_LENGTH_SIZE = 2

Respond = Callable[[bytes, bool], bytes | None]


class Server:
    """A DNS server that listens on UDP and TCP at one address.

    `respond` takes a packet and whether it came over TCP, and returns the reply, if any.
    """

    def __init__(self, address: str, respond: Respond, idle_seconds: float = _IDLE_SECONDS) -> None:
        self.listening = asyncio.Event()
        # When each connection was last used. The one that has been idle for longest comes first.
        self.connections: dict[asyncio.Transport, float] = {}
        self._address = address
        self._idle_seconds = idle_seconds
        self._respond = respond

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        udp, tcp = await listen("--listen", self._address, self._bind, optional=False)
        with udp, tcp:
            server = await loop.create_server(
                lambda: _Connection(self.connections, self._respond),
                sock=tcp,
                backlog=_MAX_CONNECTIONS,
            )
            loop.add_reader(udp, self._read_datagrams, udp)
            self.listening.set()
            try:
                await self._close_idle_connections()
            finally:
                self.listening.clear()
                loop.remove_reader(udp)
                server.close()
                while self.connections:
                    _close_longest_idle(self.connections)

    async def _bind(self) -> tuple[socket.socket, socket.socket]:
        host, port = split_address(self._address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with ExitStack() as on_failure:
            tcp = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
            on_failure.enter_context(tcp)
            udp = on_failure.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
            udp.setblocking(False)
            udp.bind(tcp.getsockname())
            on_failure.pop_all()
        return udp, tcp

    def _read_datagrams(self, udp: socket.socket) -> None:
        # asyncio's datagram transport would queue without limit the replies that it cannot send.
        with suppress(OSError):
            for _ in range(_DATAGRAMS_PER_TURN):
                packet, client = udp.recvfrom(65535)
                if reply := self._respond(packet, False):
                    udp.sendto(reply, client)

    async def _close_idle_connections(self) -> None:
        while True:
            now = time.monotonic()
            remaining = next(iter(self.connections.values()), now) + self._idle_seconds - now
            if remaining > 0:
                await asyncio.sleep(remaining)
            else:
                _close_longest_idle(self.connections)


def _close_longest_idle(connections: dict[asyncio.Transport, float]) -> None:
    transport = next(iter(connections))
    del connections[transport]
    transport.abort()


class _Connection(asyncio.Protocol):
    """One TCP client. With asyncio's streams, a query would cost twice the CPU.

    It reads only while no query waits for its turn and no reply waits for the client. That bounds
    its memory, and lets a client that has stopped sending get all its replies before the close.
    """

    def __init__(self, connections: dict[asyncio.Transport, float], respond: Respond) -> None:
        self._connections = connections
        self._respond = respond
        self._received = bytearray()
        self._blocked = False  # whether the kernel has yet to take part of a reply

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(0)
        if len(self._connections) >= _MAX_CONNECTIONS:
            _close_longest_idle(self._connections)
        self._connections[self._transport] = time.monotonic()

    def connection_lost(self, _: Exception | None) -> None:
        self._connections.pop(self._transport, None)

    def data_received(self, data: bytes) -> None:
        self._received += data
        if self._answer_one() and (self._received or self._blocked):
            self._transport.pause_reading()
            self._continue_soon()

    def pause_writing(self) -> None:
        self._blocked = True

    def resume_writing(self) -> None:
        self._blocked = False
        self._continue_soon()

    def _continue_soon(self) -> None:
        """Answers one query in each turn of the loop, so that a long pipeline holds up nobody."""
        if not self._blocked:
            asyncio.get_running_loop().call_soon(self._continue)

    def _continue(self) -> None:
        if self._answer_one():
            self._continue_soon()
        elif not self._transport.is_closing():
            self._transport.resume_reading()

    def _answer_one(self) -> bool:
        """Answers the next query. Returns False if no whole one has come, or we have closed."""
        received, transport = self._received, self._transport
        end = _LENGTH_SIZE + int.from_bytes(received[:_LENGTH_SIZE])
        if len(received) < end or transport.is_closing():
            return False
        packet = bytes(received[_LENGTH_SIZE:end])
        del received[:end], self._connections[transport]
        self._connections[transport] = time.monotonic()
        if reply := self._respond(packet, True):
            transport.write(len(reply).to_bytes(_LENGTH_SIZE) + reply)
        return True
