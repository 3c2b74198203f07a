"""Chooses the proxy for a URL by Go's rules, which are not those of Python's libraries."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from kube.errors import CredentialsError


def proxy_for(url: URL, environment: Mapping[str, str], proxy_url: str = "") -> str | None:
    """The proxy to use, if any. The kubeconfig's `proxy_url` overrides all the variables."""
    if proxy_url:
        return _checked(proxy_url, "proxy-url")
    variable = f"{url.scheme.upper()}_PROXY"
    proxy = _setting(environment, variable)
    if not proxy or _is_exempt(url, _setting(environment, "NO_PROXY")):
        return None
    return _checked(proxy if "://" in proxy else f"http://{proxy}", variable)


def _setting(environment: Mapping[str, str], variable: str) -> str:
    return environment.get(variable) or environment.get(variable.lower(), "")


def _checked(proxy: str, origin: str) -> str:
    """Validates a proxy's URL. The error does not repeat it, since it may hold a password."""
    with suppress(ValueError):
        url = URL(proxy)
        if url.scheme in ("http", "https") and url.raw_host:
            return proxy
    raise CredentialsError(f"{origin} must be an http:// or https:// URL; SOCKS is not supported")


def _is_exempt(url: URL, no_proxy: str) -> bool:
    host = url.raw_host or ""
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    entries = filter(None, (entry.strip().lower() for entry in no_proxy.split(",")))
    return any(_matches(entry, host, url.port) for entry in entries)


def _matches(entry: str, host: str, port: int | None) -> bool:
    address = _address(host)
    if entry == "*":
        return True
    if "/" in entry:
        with suppress(ValueError):
            return address is not None and address in ip_network(entry, strict=False)
        return False
    if ":" in entry and not _address(entry):
        entry, _, only_port = entry.rpartition(":")
        if only_port not in ("", str(port)):
            return False
    if address:
        return address == _address(entry.strip("[]"))
    if entry.startswith((".", "*.")):  # subdomains only
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and (host == entry or host.endswith(f".{entry}"))


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
