"""Reads a peer's certificate files, and judges a certificate's dates."""

import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509

from clustermesh.config_file import EtcdConfig
from daemon.doctor.findings import Fault, Finding, StepError, ok, warning

_CHECK = "certificates"
_NOTICE = timedelta(days=30)
_MOUNT = "mount Cilium's certificate Secrets at the paths in the peer's file, readable by this user"


def check_files(config: EtcdConfig, findings: list[Finding]) -> None:
    if config.ca_file:
        # During a rotation, a bundle holds an old CA beside the one that counts.
        authority = max(_read(config.ca_file), key=lambda each: each.not_valid_after_utc)
        what = f"the CA in {config.ca_file}"
        findings += check_dates(_CHECK, what, authority, "renew the mesh's CA")
    if config.cert_file:
        client = _read(config.cert_file)[0]
        what = f"client certificate {config.cert_file}"
        notices = check_dates(_CHECK, what, client, "renew it, and the Secret that holds it")
        tls_context(config)
        findings += notices or [ok(_CHECK, f"we are {user_of(client)}, {valid_until(client)}")]


def tls_context(config: EtcdConfig) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    files = config.ca_file
    try:
        if config.ca_file:
            context.load_verify_locations(config.ca_file)
        else:
            context.load_default_certs()
        if config.cert_file:
            files = config.key_file
            context.load_cert_chain(config.cert_file, config.key_file, password="")
    except ssl.SSLError as error:
        detail = f"{config.key_file} is not the unencrypted PEM key of {config.cert_file}"
        fix = "take the certificate and its key from the same Secret"
        raise StepError(_CHECK, Fault.BAD_CERTIFICATE_FILE, detail, fix) from error
    except OSError as error:
        raise _unreadable(files, error) from error
    return context


def check_dates(check: str, what: str, certificate: x509.Certificate, fix: str) -> list[Finding]:
    """Raises StepError outside its dates, and warns towards their end."""
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    now = datetime.now(UTC)
    if now > end:
        raise StepError(check, Fault.EXPIRED, f"{what} expired at {_date(end)}", fix)
    if now < start:
        detail = f"{what} is not valid until {_date(start)}"
        raise StepError(check, Fault.NOT_YET_VALID, detail, "check our clock, and its issuer's")
    # A short-lived certificate is always near its end. It is late once its renewal is overdue.
    if end - now < min(_NOTICE, (end - start) / 4):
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


def _read(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except OSError as error:
        raise _unreadable(path, error) from error
    except (ValueError, x509.InvalidVersion) as error:
        detail = f"{path} holds no PEM certificate"
        raise StepError(_CHECK, Fault.BAD_CERTIFICATE_FILE, detail, _MOUNT) from error


def _unreadable(path: Path | None, error: OSError) -> StepError:
    detail = f"cannot read {path}: {error.strerror}"
    return StepError(_CHECK, Fault.BAD_CERTIFICATE_FILE, detail, _MOUNT)


def _date(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%d %H:%M UTC")
