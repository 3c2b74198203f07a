"""Checks a peer's certificate files, and a certificate's validity period."""

import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.peers.tls import Pem
from daemon.diagnostics.doctor.steps import Fault, StepError
from daemon.runtime.findings import Finding, ok, warning
from kube.tls import BadCaError, BadKeyPairError, client_context

_CHECK = "certificates"
_WARN_BEFORE_EXPIRY = timedelta(days=30)
_MOUNT_FIX = (
    "mount the certificates' Secrets at the paths in the peer's file, readable by this user"
)


def check_files(config: EtcdConfig, findings: list[Finding]) -> None:
    """Checks the CA and client certificate files, and adds to `findings`. Raises StepError."""
    if config.credentials.ca:
        # During a rotation the bundle also holds the old CA, so check the one that expires last.
        authority = max(_read(config.credentials.ca), key=lambda each: each.not_valid_after_utc)
        what = f"the CA in {config.credentials.ca}"
        findings += check_dates(_CHECK, what, authority, "renew the mesh's CA")
    if client := client_certificate(config):
        what = f"client certificate {config.credentials.cert}"
        notices = check_dates(_CHECK, what, client, "renew it, and the Secret that holds it")
        tls_context(config)
        findings += notices or [ok(_CHECK, f"we are {user_of(client)}, {valid_until(client)}")]


def tls_context(config: EtcdConfig, *, verify: bool = True) -> ssl.SSLContext:
    files = (config.credentials.ca, config.credentials.cert, config.credentials.key)
    try:
        context = client_context(*(_bytes(path) if path else None for path in files), verify=verify)
    except BadCaError as error:
        detail = f"{config.credentials.ca} {error}"
        raise StepError(_CHECK, Fault.BAD_CERTIFICATE_FILE, detail, _MOUNT_FIX) from error
    except BadKeyPairError as error:
        detail = (
            f"{config.credentials.key} is not the unencrypted PEM key of {config.credentials.cert}"
        )
        fix = "take the certificate and its key from the same Secret"
        raise StepError(_CHECK, Fault.BAD_CERTIFICATE_FILE, detail, fix) from error
    context.set_alpn_protocols(["h2"])
    return context


def client_certificate(config: EtcdConfig) -> x509.Certificate | None:
    return _read(config.credentials.cert)[0] if config.credentials.cert else None


def unusual_key(certificate: x509.Certificate) -> str | None:
    """Names the certificate's key type if gRPC's TLS library may refuse it. Otherwise None."""
    try:
        key = certificate.public_key()
    except (ValueError, UnsupportedAlgorithm):
        return certificate.public_key_algorithm_oid.dotted_string
    if isinstance(key, ec.EllipticCurvePublicKey):
        if isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1):
            return None
        return "ECDSA P-521" if isinstance(key.curve, ec.SECP521R1) else f"ECDSA {key.curve.name}"
    if isinstance(key, rsa.RSAPublicKey):
        return None
    return type(key).__name__.removesuffix("PublicKey")


def check_dates(check: str, what: str, certificate: x509.Certificate, fix: str) -> list[Finding]:
    """Raises StepError if the certificate is not valid now, and warns if it expires soon."""
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    now = datetime.now(UTC)
    if now > end:
        raise StepError(check, Fault.EXPIRED, f"{what} expired at {_date(end)}", fix)
    if now < start:
        detail = f"{what} is not valid until {_date(start)}"
        raise StepError(check, Fault.NOT_YET_VALID, detail, "check our clock, and its issuer's")
    # A short-lived certificate always expires soon, so warn only in the last quarter of its life.
    if end - now < min(_WARN_BEFORE_EXPIRY, (end - start) / 4):
        return [warning(check, Fault.EXPIRES_SOON, f"{what} expires at {_date(end)}", fix)]
    return []


def valid_until(certificate: x509.Certificate) -> str:
    return f"valid until {_date(certificate.not_valid_after_utc)}"


def user_of(certificate: x509.Certificate) -> str:
    return certificate.subject.rfc4514_string()


def names_of(certificate: x509.Certificate) -> list[str]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (x509.ExtensionNotFound, x509.DuplicateExtension, ValueError):
        return []
    return [str(name.value) for name in names if isinstance(name, x509.DNSName | x509.IPAddress)]


def _read(path: Pem) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(_bytes(path))
    except (ValueError, x509.InvalidVersion) as error:
        detail = f"{path} holds no PEM certificate"
        raise StepError(_CHECK, Fault.BAD_CERTIFICATE_FILE, detail, _MOUNT_FIX) from error


def _bytes(path: Pem) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        detail = f"cannot read {path}: {error.strerror}"
        raise StepError(_CHECK, Fault.BAD_CERTIFICATE_FILE, detail, _MOUNT_FIX) from error


def _date(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%d %H:%M UTC")
