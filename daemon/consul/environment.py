"""Reads the environment variables that Consul's own clients read. No error repeats a secret."""

import base64
import os
import ssl
from pathlib import Path

from daemon.consul.errors import ConsulError


def base_url(address: str) -> str:
    secure = address.startswith("https://") or _switch("CONSUL_HTTP_SSL", False)
    return f"{'https' if secure else 'http'}://{address.rpartition('://')[2]}"


def token() -> str:
    """The file is read each time, so that a mounted Secret can rotate."""
    variable, value = "CONSUL_HTTP_TOKEN", os.environ.get("CONSUL_HTTP_TOKEN", "")
    if path := os.environ.get("CONSUL_HTTP_TOKEN_FILE"):
        variable = "CONSUL_HTTP_TOKEN_FILE"
        try:
            value = Path(path).read_text("latin-1")
        except OSError as error:
            raise ConsulError(f"cannot read the file in {variable}: {error.strerror}") from None
    value = value.strip()
    if not (value.isascii() and value.isprintable()):
        raise ConsulError(f"{variable} must hold one line with the token, and nothing else")
    return value


def basic_auth() -> str:
    """An Authorization header, for a proxy in front of Consul; empty if none is set."""
    login = os.environ.get("CONSUL_HTTP_AUTH", "")
    pair = login if ":" in login else f"{login}:"
    return login and f"Basic {base64.b64encode(os.fsencode(pair)).decode()}"


def server_name() -> str | None:
    return os.environ.get("CONSUL_TLS_SERVER_NAME") or None


def tls_context() -> ssl.SSLContext:
    ca_file, ca_path, cert, key = (
        os.environ.get(f"CONSUL_{name}") or None
        for name in ("CACERT", "CAPATH", "CLIENT_CERT", "CLIENT_KEY")
    )
    if bool(cert) != bool(key):
        raise ConsulError("set both CONSUL_CLIENT_CERT and CONSUL_CLIENT_KEY, or neither")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    loading = "CONSUL_CACERT" if ca_file else "CONSUL_CAPATH"
    try:
        if ca_file:
            context.load_verify_locations(ca_file)
        elif ca_path:
            # OpenSSL would look only at files named by hash; Consul reads them all.
            for path in filter(Path.is_file, Path(ca_path).iterdir()):
                context.load_verify_locations(path)
        else:
            context.load_default_certs()
        if cert:
            loading = "CONSUL_CLIENT_CERT and CONSUL_CLIENT_KEY"
            context.load_cert_chain(cert, key, password="")  # or OpenSSL would prompt for one
    except OSError as error:
        raise ConsulError(f"cannot load {loading}: {error.strerror}") from error
    if not _switch("CONSUL_HTTP_SSL_VERIFY", True):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _switch(variable: str, default: bool) -> bool:
    value = os.environ.get(variable, "").lower()
    if value not in ("", "1", "t", "true", "0", "f", "false"):
        raise ConsulError(f"{variable} must be true or false")
    return value in ("1", "t", "true") if value else default
