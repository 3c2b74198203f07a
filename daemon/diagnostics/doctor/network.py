"""Checks name resolution, TCP and TLS one by one, since gRPC reports them as one failure."""

import asyncio
import os
import socket
import ssl

from cryptography import x509

from clustermesh.etcd import EtcdError, connect
from clustermesh.formats.validate import canonical_address
from clustermesh.peers.etcd_config import EtcdConfig, Target, join_host_port
from daemon.diagnostics.doctor import certificates
from daemon.diagnostics.doctor.steps import Fault, StepError, steps
from daemon.local.mesh.handshake import HTTP2_PREFACE
from daemon.runtime.findings import Finding, ok

_NAME_MISMATCHES = (62, 64)  # OpenSSL's verification results for a host name and an IP address
_CHECK_PORT = "check that the port is that of the Service in front of the peer's etcd"


async def check_target(config: EtcdConfig, target: Target, timeout: float) -> list[Finding]:
    findings: list[Finding] = []
    with steps(findings):
        if target.is_socket:
            return [await _check_socket(target, timeout)]
        addresses = [target.address]
        if not canonical_address(target.address):
            addresses = await _resolve(target, timeout)
            findings.append(ok("name", f"{target.host} is {', '.join(addresses)}"))
        elif target.address != target.host:
            findings.append(ok("name", f"{target.host} is {target.address}, by a host alias"))
        address = await _first_open(addresses, target.port, timeout)
        findings.append(ok("tcp", f"connected to {join_host_port(address, target.port)}"))
        if target.tls:
            findings += await _check_tls(config, target, address, timeout)
    return findings


async def _check_socket(target: Target, timeout: float) -> Finding:
    try:
        _, writer = await asyncio.wait_for(asyncio.open_unix_connection(target.address), timeout)
    except OSError as error:
        raise StepError(
            "socket",
            Fault.NO_CONNECTION,
            f"cannot connect to {target}: {_describe(error)}",
            "check that etcd runs and listens there, and that this user may open the socket",
        ) from error
    writer.close()
    return ok("socket", f"connected to {target}")


async def _resolve(target: Target, timeout: float) -> list[str]:
    lookup = asyncio.get_running_loop().getaddrinfo(target.host, None, type=socket.SOCK_STREAM)
    try:
        found = await asyncio.wait_for(lookup, timeout)
    except (OSError, UnicodeError) as error:
        why = _describe(error) if isinstance(error, OSError) else "a label is empty or too long"
        raise StepError(
            "name",
            Fault.UNRESOLVED,
            f"cannot resolve {target.host}: {why}",
            "correct the name, or give its address in this pod's hostAliases or in "
            "cilium-host-aliases in the peer's file",
        ) from error
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


async def _first_open(addresses: list[str], port: int, timeout: float) -> str:
    failures = []
    for address in addresses:
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(address, port), timeout)
        except OSError as error:
            failures.append(f"{join_host_port(address, port)}: {_describe(error)}")
        else:
            writer.close()
            return address
    raise StepError(
        "tcp",
        Fault.NO_CONNECTION,
        f"cannot connect to {'; '.join(failures)}",
        "check that the peer's etcd runs and is exposed there, and that no "
        "firewall or NetworkPolicy is in the way",
    )


async def _check_tls(
    config: EtcdConfig, target: Target, address: str, timeout: float
) -> list[Finding]:
    context = certificates.tls_context(config)
    presented: list[x509.Certificate] = []
    try:
        await asyncio.wait_for(_handshake(context, target, address, presented), timeout)
    except ssl.SSLCertVerificationError as error:
        # Shake hands once more, only to read the certificate that was refused.
        context = certificates.tls_context(config, verify=False)
        await asyncio.gather(
            asyncio.wait_for(_handshake(context, target, address, presented), timeout),
            return_exceptions=True,
        )
        raise _verification_error(
            config, target, error, presented[0] if presented else None
        ) from error
    except OSError as error:
        raise _handshake_error(config, target, error, after_handshake=bool(presented)) from error
    await _check_key_types(config, target, presented[0])
    detail = f"{target} has a certificate for that name, {certificates.valid_until(presented[0])}"
    return _check_dates(target, presented[0]) or [ok("tls", detail)]


async def _handshake(
    context: ssl.SSLContext, target: Target, address: str, presented: list[x509.Certificate]
) -> None:
    """Connects with TLS. The server's certificate goes in `presented`, even if this then fails."""
    reader, writer = await asyncio.open_connection(
        address, target.port, ssl=context, server_hostname=target.host
    )
    try:
        der = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        presented.append(x509.load_der_x509_certificate(der))
        # Under TLS 1.3 a client learns that it was rejected only when it reads.
        writer.write(HTTP2_PREFACE)
        if not await reader.read(1):
            raise ConnectionResetError
    finally:
        writer.transport.abort()


async def _check_key_types(config: EtcdConfig, target: Target, server: x509.Certificate) -> None:
    """Tries an unusual key type with gRPC, whose TLS library accepts fewer than Python's."""
    ends = {
        f"the certificate of {target}": server,
        f"client certificate {config.credentials.cert}": certificates.client_certificate(config),
    }
    suspects = [
        f"{what} has a key of type {kind}"
        for what, certificate in ends.items()
        if certificate and (kind := certificates.unusual_key(certificate))
    ]
    if not suspects:
        return
    try:
        async with connect(config, [target]):
            pass
    except EtcdError as error:
        detail = f"{' and '.join(suspects)}, and gRPC cannot connect ({error})"
        fix = "issue the certificate again with an RSA, ECDSA P-256 or ECDSA P-384 key"
        raise StepError("tls", Fault.UNSUPPORTED_KEY, detail, fix) from error


def _check_dates(target: Target, certificate: x509.Certificate) -> list[Finding]:
    fix = "renew it in the peer's cluster (with Cilium, clustermesh-apiserver-server-cert)"
    return certificates.check_dates("tls", f"the certificate of {target}", certificate, fix)


def _verification_error(
    config: EtcdConfig,
    target: Target,
    error: ssl.SSLCertVerificationError,
    certificate: x509.Certificate | None,
) -> StepError:
    if error.verify_code in _NAME_MISMATCHES:
        names = certificates.names_of(certificate) if certificate else ()
        return StepError(
            "tls",
            Fault.WRONG_NAME,
            f"the certificate of {target} is not for {target.host}"
            + (f" but for {', '.join(names)}" if names else ""),
            "use one of its names in the peer's file, with cilium-host-aliases for the address, "
            "or have the peer add this one (with Cilium, to clustermesh.apiserver.tls.server)",
        )
    issuer = ""
    if certificate:
        _check_dates(target, certificate)
        issuer = f", issued by {certificate.issuer.rfc4514_string()},"
    return StepError(
        "tls",
        Fault.UNTRUSTED,
        f"the certificate of {target}{issuer} is not trusted: {error.verify_message}",
        f"put the CA of the peer's cluster in {config.credentials.ca or 'a trusted-ca-file'}",
    )


def _handshake_error(
    config: EtcdConfig, target: Target, error: OSError, *, after_handshake: bool
) -> StepError:
    alert = getattr(error, "reason", None) or ""
    about_us = any(word in alert for word in ("CERTIFICATE", "UNKNOWN_CA", "DECRYPT_ERROR"))
    if about_us or (after_handshake and not isinstance(error, TimeoutError)):
        ours = config.credentials.cert or "a client without a certificate"
        return StepError(
            "tls",
            Fault.CLIENT_REJECTED,
            f"{target} rejects {ours}: {_describe(error)}",
            "set cert-file and key-file to a certificate from a CA that the peer trusts",
        )
    detail = f"{target} does not speak gRPC over TLS: {_describe(error)}"
    return StepError("tls", Fault.NO_HANDSHAKE, detail, _CHECK_PORT)


def _describe(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, ssl.SSLError):
        return (error.reason or "TLS failed").replace("_", " ").lower()
    if isinstance(error, socket.gaierror):
        return str(error.strerror).lower()
    return os.strerror(error.errno).lower() if error.errno else "it closed the connection"
