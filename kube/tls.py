"""Builds the client TLS contexts, which trust the same certificates as a Go client would."""

import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


class BadCaError(Exception):
    """An unusable CA. The message continues a sentence that starts with the CA's name."""


class BadKeyPairError(Exception):
    """An unusable key pair. The message says what is wrong with the certificate or the key."""


def client_context(
    ca: bytes | None, cert: bytes | None = None, key: bytes | None = None, *, verify: bool = True
) -> ssl.SSLContext:
    """Builds a TLS context from PEM data. The system's CAs are used only if `ca` is None."""
    # Not `create_default_context`: from Python 3.13 it refuses older CAs that Go accepts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # For Go any certificate in the CA file ends a chain. OpenSSL would want a self-signed one.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if ca is not None:
        try:
            context.load_verify_locations(cadata=ca.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError) as error:
            raise BadCaError("holds no PEM certificate") from error
    elif verify:
        context.load_default_certs()
    if cert is not None:
        _load_client_certificate(context, cert, key or b"")
    return context


def _load_client_certificate(context: ssl.SSLContext, cert: bytes, key: bytes) -> None:
    try:
        with _as_file(cert) as cert_path, _as_file(key) as key_path:
            context.load_cert_chain(cert_path, key_path, password="")  # or OpenSSL would prompt
    except ssl.SSLError as error:
        if b"ENCRYPTED" in key:
            cause = "the key is encrypted: decrypt it with `openssl pkey`"
        elif "MISMATCH" in (error.reason or ""):
            cause = "the key is not that of the certificate"
        elif error.reason and "TOO_" in error.reason:
            cause = f"the certificate is too weak ({error.reason})"
        else:
            cause = "the certificate or the key is not valid PEM"
        raise BadKeyPairError(cause) from error
    except OSError as error:
        raise BadKeyPairError(f"the key cannot be handed to OpenSSL: {error}") from error


@contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """Yields the path of a temporary file that holds `data`, for OpenSSL to read.

    On Linux the file is in memory, since a pod's disk may be read-only.
    """
    if hasattr(os, "memfd_create"):
        with open(os.memfd_create("pem"), "wb", buffering=0) as memory:
            memory.write(data)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(data)
            yield file.name
