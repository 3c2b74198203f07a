"""Parses one peer's file: etcd's client YAML, with Cilium's host aliases."""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from clustermesh.formats.validate import canonical_address, escaped
from clustermesh.peers.etcd_config import EtcdConfig, Target
from clustermesh.peers.tls import Credentials

MAX_FILE_BYTES = 64 * 1024
# Every alias of every endpoint is dialled, so both lists are limited.
_MAX_ENTRIES = 100
_DEFAULT_PORT = 2379
_SOCKET_SCHEME = "unix://"
_MAX_SOCKET_PATH_BYTES = 107  # Linux's limit
_EMPTY = (None, "", "~", "null", "Null", "NULL")
_YES = ("true", "yes", "on")
# Digits and dots alone are a stray port or a mistyped address, which a resolver might guess at.
_is_hostname = re.compile(r"(?![0-9.]+\Z)[a-z0-9_][-a-z0-9_.]{0,252}").fullmatch


class ConfigError(ValueError):
    """A peer's file cannot be used. The message is safe to print."""


def read_config(path: Path, *, allow_socket: bool = False) -> EtcdConfig:
    """Reads and parses a peer's file. Raises ConfigError, which names the file."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        return parse_config(content, path.absolute().parent, allow_socket=allow_socket)
    except OSError as error:
        raise ConfigError(f"{escaped(str(path), 300)}: {error.strerror}") from error
    except ConfigError as error:
        raise ConfigError(f"{escaped(str(path), 300)}: {error}") from error


def parse_config(content: bytes, directory: Path, *, allow_socket: bool = False) -> EtcdConfig:
    """Parses a peer's file, whose relative paths start at `directory`. Raises ConfigError.

    `allow_socket` is for the exporter's own etcd. A peer must not make us open a local socket.
    """
    document = _load(content)
    ca_file, cert_file, key_file = (
        _path(document, key, directory) for key in ("trusted-ca-file", "cert-file", "key-file")
    )
    ca_file = ca_file or _path(document, "ca-file", directory)
    if (cert_file is None) != (key_file is None):
        raise ConfigError("cert-file and key-file go together: give both or neither")
    if _text(document.get("insecure-skip-tls-verify"), "insecure-skip-tls-verify").lower() in _YES:
        raise ConfigError("insecure-skip-tls-verify is not supported: set trusted-ca-file instead")
    aliases = _aliases(document.get("cilium-host-aliases"))
    targets = set()
    for endpoint in _texts(document.get("endpoints"), "endpoints"):
        if allow_socket and endpoint.lower().startswith(_SOCKET_SCHEME):
            targets.add(_socket(endpoint[len(_SOCKET_SCHEME) :], directory))
            continue
        host, port, tls = parse_endpoint(endpoint, tls_by_default=bool(ca_file or cert_file))
        targets |= {Target(host, port, tls, address) for address in aliases.get(host, [host])}
    if not targets:
        raise ConfigError("it has no endpoints: add 'endpoints: [https://HOST:2379]'")
    # Cilium's chart uses this file name only for the local KVStoreMesh.
    is_local_cache = cert_file is not None and cert_file.name == "local-etcd-client.crt"
    credentials = Credentials(cert_file, key_file, ca_file)
    return EtcdConfig(tuple(sorted(targets)), credentials, is_local_cache)


def _load(content: bytes) -> dict[str, Any]:
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"it is larger than {MAX_FILE_BYTES >> 10} KiB")
    # The YAML library would take the bytes too, but refuses a comment that is not UTF-8.
    text = content.decode(json.detect_encoding(content), errors="replace")
    # YAML does not count a no-break space as white space.
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    try:
        # This loader leaves every scalar a string, so `::1` or `2379` is taken as written.
        documents = [each for each in yaml.load_all(text, yaml.BaseLoader) if each]
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = error.problem or ""
        hint = "; indent with spaces, not tabs" if "\\t" in problem else ""
        raise ConfigError(f"invalid YAML{line}: {escaped(problem, 120)}{hint}") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise ConfigError("it is not a text file: save it as UTF-8 YAML") from error
    except RecursionError as error:
        raise ConfigError("invalid YAML: nested too deeply") from error
    if len(documents) > 1 or (documents and not isinstance(documents[0], dict)):
        raise ConfigError("expected one YAML mapping with a list named 'endpoints'")
    return documents[0] if documents else {}


def _text(value: object, what: str) -> str:
    if value in _EMPTY:
        return ""
    if not isinstance(value, str):
        raise ConfigError(f"{what} must be plain text, not a list or a mapping")
    return value.strip()


def _texts(value: object, what: str) -> list[str]:
    items = value if isinstance(value, list) else _text(value, what).split(",")
    if len(items) > _MAX_ENTRIES:
        raise ConfigError(f"{what}: more than {_MAX_ENTRIES} entries")
    return [text for item in items if (text := _text(item, f"each entry of {what}"))]


def _path(document: dict[str, Any], key: str, directory: Path) -> Path | None:
    text = _text(document.get(key), key)
    if not text.isprintable():
        raise ConfigError(f"{key} '{escaped(text)}' is not a path")
    return directory / text if text else None


def parse_endpoint(text: str, tls_by_default: bool) -> tuple[str, int, bool]:
    """An endpoint's host and port, and whether it uses TLS. Raises ConfigError."""
    if "@" in text:  # not quoted, since it would put a password in the log
        raise ConfigError("an endpoint has a user or password: use cert-file and key-file instead")
    error = ConfigError(f"endpoint '{escaped(text)}' is not of the form https://HOST:PORT")
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        host, port = url.hostname or "", url.port
    except ValueError:
        raise error from None
    if url.scheme not in ("", "http", "https") or url.path.strip("/") or port == 0:
        raise error
    if not (canonical_address(host) or _is_hostname(host)):
        raise error
    return host, port or _DEFAULT_PORT, url.scheme == "https" if url.scheme else tls_by_default


def _socket(text: str, directory: Path) -> Target:
    path = str(directory / text)
    if not text or not path.isprintable() or len(path.encode()) > _MAX_SOCKET_PATH_BYTES:
        raise ConfigError(
            f"endpoint '{_SOCKET_SCHEME}{escaped(text)}' is not of the form unix:///PATH, "
            f"with a path of at most {_MAX_SOCKET_PATH_BYTES} bytes"
        )
    return Target.of_socket(path)


def _aliases(entries: object) -> dict[str, list[str]]:
    if entries in _EMPTY:
        return {}
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ConfigError("cilium-host-aliases must be a list of entries with hostname and ips")
    aliases: dict[str, list[str]] = {}
    for entry in entries:
        hostname = _text(entry.get("hostname"), "an alias's hostname").lower()
        ips = _texts(entry.get("ips"), "an alias's ips")
        if not hostname or not ips:
            raise ConfigError("each of cilium-host-aliases needs a hostname and at least one IP")
        if hostname in aliases:
            raise ConfigError(f"cilium-host-aliases lists '{escaped(hostname)}' twice")
        if bad := [ip for ip in ips if not canonical_address(ip)]:
            raise ConfigError(f"cilium-host-aliases: '{escaped(bad[0])}' is not an IP address")
        aliases[hostname] = ips
    return aliases
