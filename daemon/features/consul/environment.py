"""Reads the environment variables that Consul's own clients read. No error repeats a secret."""

import base64
import os
import ssl
from pathlib import Path

from daemon.features.consul.errors import ConsulError
from kube.tls import BadCaError, BadKeyPairError, client_context


def base_url(address: str) -> str:
    secure = address.startswith("https://") or _switch("CONSUL_HTTP_SSL", False)
    return f"{'https' if secure else 'http'}://{address.rpartition('://')[2]}"


def token() -> str:
    """The ACL token. Its file is read each time, so that a mounted Secret can rotate."""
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
    ca_variable = "CONSUL_CACERT" if ca_file else "CONSUL_CAPATH"
    pair = "CONSUL_CLIENT_CERT and CONSUL_CLIENT_KEY"
    ca = _read(ca_file or ca_path, ca_variable)
    verify = _switch("CONSUL_HTTP_SSL_VERIFY", True)
    try:
        return client_context(ca, _read(cert, pair), _read(key, pair), verify=verify)
    except BadCaError as error:
        raise ConsulError(f"cannot load {ca_variable}: it {error}") from error
    except BadKeyPairError as error:
        raise ConsulError(f"cannot load {pair}: {error}") from error


def _read(name: str | None, variable: str) -> bytes | None:
    """Reads a file, or joins all the files of a directory. Errors name `variable`."""
    if name is None:
        return None
    path = Path(name)
    try:
        files = filter(Path.is_file, path.iterdir()) if path.is_dir() else [path]
        return b"\n".join(file.read_bytes() for file in files)
    except OSError as error:
        raise ConsulError(f"cannot load {variable}: {error.strerror}") from error


def _switch(variable: str, default: bool) -> bool:
    value = os.environ.get(variable, "").lower()
    if value not in ("", "1", "t", "true", "0", "f", "false"):
        raise ConsulError(f"{variable} must be true or false")
    return value in ("1", "t", "true") if value else default
