"""Accepts connections, finds out which peer each is from, and closes those that lose that right."""

import asyncio
import ssl
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

import structlog
from cryptography import x509

from clustermesh.listener import limits
from clustermesh.listener.connection import Usage, serve_peer
from clustermesh.listener.stats import Reason, RefusedError, Stats
from clustermesh.listener.tls import TlsStream, server_context
from clustermesh.peers.authority import KeyPair, is_issued_by

log = structlog.get_logger()


@dataclass(eq=False)
class _Client:
    """One TCP connection. `peer` is empty until its handshake is done."""

    address: str
    transport: asyncio.WriteTransport
    task: asyncio.Task[None] = field(init=False)
    peer: str = ""


class Listener:
    """Lets peers read the etcd at `etcd_socket`. It admits nobody until `set_serving(True)`.

    `certificate` is called for each new connection, and returns our current certificate.
    """

    def __init__(self, etcd_socket: Path, certificate: Callable[[], KeyPair]) -> None:
        self.stats = Stats()
        self.listening = asyncio.Event()
        self._etcd_socket = etcd_socket
        self._certificate = certificate
        self._serving = False
        self._peers: dict[str, tuple[x509.Certificate, ...]] = {}
        self._context: tuple[x509.Certificate, ssl.SSLContext] | None = None
        self._handshakes: list[_Client] = []  # the oldest first
        self._admitted: dict[_Client, x509.Certificate] = {}
        self._usage: dict[str, Usage] = {}

    async def run(self, host: str | None, port: int) -> None:
        """Listens until it is cancelled, on all addresses if `host` is empty. Raises OSError."""
        group = asyncio.TaskGroup()
        accept = partial(self._accept, group)
        server = await asyncio.start_server(accept, host or None, port, start_serving=False)
        async with group:
            try:
                await server.start_serving()
                self.listening.set()
                await asyncio.Future()
            finally:
                self.listening.clear()
                server.close()

    def set_peers(self, peers: Mapping[str, Sequence[x509.Certificate]]) -> None:
        """Sets each peer's CAs, and closes the connections that they no longer cover."""
        wanted = {name: tuple(authorities) for name, authorities in peers.items()}
        if wanted == self._peers:
            return
        changed = {name for name, known in self._peers.items() if wanted.get(name) != known}
        self._peers, self._context = wanted, None
        for client, certificate in list(self._admitted.items()):
            name = client.peer
            if name in changed and not is_issued_by(certificate, wanted.get(name, ())):
                self._close(
                    client, RefusedError(Reason.PEER_REMOVED, "its CA is no longer trusted")
                )
        self.stats.connections = {name: self.stats.connections.get(name, 0) for name in wanted}
        self._usage = {k: v for k, v in self._usage.items() if k in wanted}

    def set_serving(self, serving: bool) -> None:
        """While this is false, every connection is closed, so that peers use another replica."""
        self._serving = serving
        if not serving:
            for client in [*self._handshakes, *self._admitted]:
                self._close(client)

    def _accept(
        self, group: asyncio.TaskGroup, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        if not (self._serving and self.listening.is_set()):
            self.stats.refusals[Reason.NOT_SERVING] += 1
            writer.transport.abort()
            return
        address, *_ = writer.get_extra_info("peername") or ("",)
        client = _Client(address, writer.transport)
        client.task = group.create_task(self._serve(client, reader, writer))
        client.task.add_done_callback(lambda _: self._close(client))
        self._handshakes.append(client)
        if len(self._handshakes) > limits.MAX_HANDSHAKES:
            # Refusing the newest would let a stranger with idle connections lock every peer out.
            counts = Counter(each.address for each in self._handshakes)
            oldest = max(self._handshakes, key=lambda each: counts[each.address])
            refusal = RefusedError(Reason.TOO_MANY_HANDSHAKES, "too many handshakes are open")
            self._close(oldest, refusal)

    async def _serve(
        self, client: _Client, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            stream = TlsStream(reader, writer, self._current_context())
            self._admit(client, await stream.handshake())
            usage, on_refusal = self._usage[client.peer], partial(self._count, client)
            await serve_peer(stream, self._etcd_socket, usage, on_refusal)
        except RefusedError as refusal:
            self._count(client, refusal)
        except OSError as error:
            log.debug("a connection to the listener ended", cluster=client.peer, error=repr(error))
        except Exception:
            # A bug that one connection meets must not close the others.
            log.exception("the listener failed on a connection", cluster=client.peer)

    def _current_context(self) -> ssl.SSLContext:
        own = self._certificate()
        if self._context is None or self._context[0] != own.certificate:
            self._context = own.certificate, server_context(own, chain(*self._peers.values()))
        return self._context[1]

    def _admit(self, client: _Client, certificate: x509.Certificate) -> None:
        # OpenSSL also accepts intermediates, and the peers may have changed during the handshake.
        issuers = (name for name, cas in self._peers.items() if is_issued_by(certificate, cas))
        client.peer = peer = next(issuers, "")
        if not peer:
            raise RefusedError(Reason.UNKNOWN_CA, "no peer's CA signed the certificate itself")
        if self.stats.connections[peer] >= limits.MAX_CONNECTIONS_PER_PEER:
            message = f"the peer already has {limits.MAX_CONNECTIONS_PER_PEER} connections"
            raise RefusedError(Reason.TOO_MANY_CONNECTIONS, message)
        self._handshakes.remove(client)
        self._admitted[client] = certificate
        self.stats.connections[peer] += 1
        if peer not in self._usage:
            rate, burst = limits.REQUEST_BYTES_PER_SECOND, limits.REQUEST_BYTES_BURST
            now = asyncio.get_running_loop().time()
            self._usage[peer] = Usage(limits.Allowance(rate, burst, now))

    def _close(self, client: _Client, refusal: RefusedError | None = None) -> None:
        client.transport.abort()
        client.task.cancel()
        if self._admitted.pop(client, None):
            self.stats.connections[client.peer] -= 1
        elif client in self._handshakes:
            self._handshakes.remove(client)
        if refusal:
            self._count(client, refusal)

    def _count(self, client: _Client, refusal: RefusedError) -> None:
        self.stats.refusals[refusal.reason] += 1
        log.warning(
            "the listener refused a client",
            cluster=client.peer,
            address=client.address,
            reason=refusal.reason.value,
            detail=str(refusal),
        )
