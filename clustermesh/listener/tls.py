"""The server's end of a peer's TLS connection.

asyncio's own TLS closes a failed handshake without sending the alert. The peer needs that alert
to tell its user whether the CA or the clock is wrong.
"""

import asyncio
import os
import ssl
from collections.abc import Iterable
from contextlib import suppress

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from clustermesh.listener import limits
from clustermesh.listener.stats import Reason, RefusedError
from clustermesh.peers.authority import KeyPair

_READ_BYTES = 16 * 1024  # the most that one TLS record holds
_NOT_YET_VALID, _EXPIRED = 9, 10  # OpenSSL's verification codes


def server_context(own: KeyPair, authorities: Iterable[x509.Certificate]) -> ssl.SSLContext:
    """A context that presents `own`, and requires a certificate from one of the CAs."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.num_tickets = 0  # a resumed session would skip the check of the certificate
    context.set_alpn_protocols(["h2"])
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a peer's CA need not be a root
    for authority in authorities:
        with suppress(ssl.SSLError):  # a CA that OpenSSL cannot read locks out only its own peer
            context.load_verify_locations(cadata=authority.public_bytes(Encoding.DER))
    # OpenSSL takes a key only from a file. This one is in memory.
    with open(os.memfd_create("pem"), "wb", buffering=0) as file:
        file.write(own.certificate_pem + own.key_pem)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


class TlsStream:
    """TLS over an accepted TCP connection. Its methods raise OSError when that ends or breaks."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, context: ssl.SSLContext
    ) -> None:
        self._reader, self._writer = reader, writer
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        writer.transport.set_write_buffer_limits(limits.MAX_UNSENT_BYTES)

    async def handshake(self) -> x509.Certificate:
        """Returns the client's certificate, or raises RefusedError."""
        received = 0
        try:
            async with asyncio.timeout(limits.HANDSHAKE_SECONDS):
                while not self._continue_handshake():
                    received += await self.receive()
                    if received > limits.MAX_HANDSHAKE_BYTES:
                        raise RefusedError(Reason.BAD_HANDSHAKE, "the handshake is too large")
        except TimeoutError:
            raise RefusedError(Reason.SLOW_HANDSHAKE, "the handshake took too long") from None
        try:
            return x509.load_der_x509_certificate(self._tls.getpeercert(binary_form=True) or b"")
        except (ValueError, x509.InvalidVersion):
            raise RefusedError(Reason.BAD_HANDSHAKE, "the certificate cannot be parsed") from None

    async def receive(self) -> int:
        """Waits for more bytes for `read` to decrypt, and returns how many came."""
        if not (data := await self._reader.read(_READ_BYTES)):
            raise ConnectionResetError
        return self._incoming.write(data)

    def read(self) -> bytes:
        """All that can be decrypted now, which may be nothing."""
        parts = []
        with suppress(ssl.SSLWantReadError):
            while self._incoming.pending:
                if not (part := self._tls.read(_READ_BYTES)):
                    raise ConnectionResetError
                parts.append(part)
        return b"".join(parts)

    def write(self, data: bytes | bytearray) -> None:
        self._tls.write(data)
        self._flush()

    async def drain(self) -> None:
        """Waits while too much is unsent."""
        await self._writer.drain()

    def _continue_handshake(self) -> bool:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLCertVerificationError as error:
            is_dates = error.verify_code in (_NOT_YET_VALID, _EXPIRED)
            reason = Reason.CERTIFICATE_DATES if is_dates else Reason.UNKNOWN_CA
            raise RefusedError(reason, error.verify_message) from None
        except ssl.SSLError as error:
            raise RefusedError(Reason.BAD_HANDSHAKE, f"TLS failed: {error.reason}") from None
        finally:
            self._flush()
        return True

    def _flush(self) -> None:
        if not self._writer.is_closing():
            self._writer.write(self._outgoing.read())
