"""Finds out why a joined peer cannot be reached, since gRPC reports most causes alike."""

import asyncio
import os
import socket
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime

from cryptography import x509

from clustermesh.formats.validate import escaped
from clustermesh.peers.anchors import Anchors
from clustermesh.peers.authority import is_issued_by
from clustermesh.peers.etcd_config import EtcdConfig, Target
from clustermesh.peers.tls import TlsError
from clustermesh.read.store.view import Cause, Problem
from kube.tls import client_context

# What every HTTP/2 client says first: the preface, and empty settings.
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_TIMEOUT = 2.0
# Of several endpoints, the one that got furthest says most. These causes are the least telling.
_BEFORE_TLS = (Cause.UNREACHABLE, Cause.UNRESOLVED, Cause.PORT_CLOSED, Cause.NO_HANDSHAKE)


async def diagnose(config: EtcdConfig) -> Problem | None:
    """Why dialling a Peer has failed. None for a peer's file, or if TLS is not what fails."""
    if not isinstance(trusted := config.credentials.ca, Anchors):
        return None
    try:
        ours = config.credentials._replace(ca=None).read()
    except TlsError as error:
        return Problem(Cause.NO_CERTIFICATE, str(error))
    _, key, cert = ours
    found = await asyncio.gather(
        *(shake_hands(t, trusted.authorities, _TIMEOUT, cert, key) for t in config.targets)
    )
    problems = [each for each in found if each]
    if len(problems) < len(found):
        return None
    cause = min(problems, key=lambda each: each.cause in _BEFORE_TLS).cause
    return Problem(cause, "; ".join(each.message for each in problems))


async def shake_hands(
    target: Target,
    authorities: Sequence[x509.Certificate],
    timeout: float,
    cert: bytes | None = None,
    key: bytes | None = None,
) -> Problem | None:
    """Tries TCP and TLS, and returns the first problem. Without `cert` it checks only their side.

    It sends no request, so it can afford to check the server's certificate after the handshake.
    """
    context = client_context(None, cert, key, verify=False)
    context.set_alpn_protocols(["h2"])
    deadline = asyncio.get_running_loop().time() + timeout
    try:
        async with asyncio.timeout_at(deadline):
            reader, writer = await asyncio.open_connection(target.address, target.port)
    except (socket.gaierror, UnicodeError):
        return Problem(Cause.UNRESOLVED, f"the name {target.address} does not resolve")
    except ConnectionRefusedError:
        return Problem(Cause.PORT_CLOSED, f"{target} refuses the connection")
    except OSError as error:
        why = f" ({os.strerror(error.errno).lower()})" if error.errno else ""
        return Problem(Cause.UNREACHABLE, f"{target} does not answer{why}")
    presented = None
    try:
        async with asyncio.timeout_at(deadline):
            await writer.start_tls(context, server_hostname=target.host)
            der = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
            presented = x509.load_der_x509_certificate(der)
            if (problem := _server_problem(target, presented, authorities)) or not cert:
                return problem
            # Under TLS 1.3 a client learns that it was rejected only when it reads.
            writer.write(HTTP2_PREFACE)
            await reader.readexactly(1)
            return None
    except TimeoutError:
        return Problem(Cause.UNREACHABLE, f"{target} takes the connection, but does not answer")
    except (ValueError, x509.InvalidVersion):
        return Problem(Cause.UNTRUSTED, f"{target} has a damaged certificate")
    except (OSError, EOFError) as error:
        return _refusal(target, error, after_handshake=presented is not None)
    finally:
        writer.transport.abort()


def _server_problem(
    target: Target, presented: x509.Certificate, authorities: Sequence[x509.Certificate]
) -> Problem | None:
    issuer = next((each for each in authorities if is_issued_by(presented, [each])), None)
    if issuer is None:
        named = escaped(presented.issuer.rfc4514_string(), 100)
        message = f'the certificate of {target} is from "{named}", and not from a CA in spec.ca'
        return Problem(Cause.UNTRUSTED, message)
    now = datetime.now(UTC)
    for what, each in (("CA", issuer), ("certificate", presented)):
        start, end = each.not_valid_before_utc, each.not_valid_after_utc
        if now > end:
            message = f"by our clock, the {what} of {target} expired at {end:%Y-%m-%d %H:%M} UTC"
            return Problem(Cause.EXPIRED, message)
        if now < start:
            when = f"{start:%Y-%m-%d %H:%M} UTC"
            message = f"by our clock, the {what} of {target} is not valid until {when}"
            return Problem(Cause.NOT_YET_VALID, message)
    return None


def _refusal(target: Target, error: Exception, *, after_handshake: bool) -> Problem:
    alert = (error.reason or "") if isinstance(error, ssl.SSLError) else ""
    if "CERTIFICATE_EXPIRED" in alert:
        return Problem(Cause.EXPIRED, f"by the clock of {target}, our certificate has expired")
    if "BAD_CERTIFICATE" in alert:  # OpenSSL has another alert for a CA that it does not know
        message = f"by the clock of {target}, our certificate is not valid yet"
        return Problem(Cause.NOT_YET_VALID, message)
    if after_handshake:
        return Problem(Cause.REJECTED, f"{target} rejects our certificate")
    what = "does not speak our TLS" if alert else "closes the connection before TLS"
    return Problem(Cause.NO_HANDSHAKE, f"{target} {what}")
