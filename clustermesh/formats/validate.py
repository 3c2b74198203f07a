"""The apiserver's validation rules, applied early so that one bad backend cannot fail a slice."""

import re
import socket
from collections.abc import Iterable
from ipaddress import IPv6Address

from msgspec.structs import replace

from clustermesh.formats.records import Backend, Drop, DropReason, Port, RecordError, liveness
from clustermesh.formats.steps import Steps

_BACKENDS_A_STEP = 64
_MAX_HINTS = 8
MAX_HINTS_READ = 2 * _MAX_HINTS  # enough to tell that there are too many
_PROTOCOLS = ("TCP", "UDP", "SCTP")
_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_VALUE = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_SUBDOMAIN_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"(?=[^/]{{1,253}}(?:/|\Z)){_SUBDOMAIN_PART}(?:\.{_SUBDOMAIN_PART})*"

is_dns_label = re.compile(_LABEL).fullmatch
is_dns_subdomain = re.compile(_SUBDOMAIN).fullmatch
is_cluster_name = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,30}[a-z0-9])?").fullmatch
is_label_value = re.compile(_VALUE).fullmatch
is_label_key = re.compile(rf"(?:{_SUBDOMAIN}/)?{_VALUE}").fullmatch

CLUSTER_NAME_RULE = "1 to 32 lower-case letters, digits and dashes, with no dash at either end"


def escaped(text: str | bytes, limit: int = 80) -> str:
    """Remote text made safe for a terminal or a log."""
    head = text[:limit]
    head = head if isinstance(head, str) else head.decode(errors="replace")
    return head.encode("unicode_escape").decode() + ("..." if len(text) > limit else "")


def check_identity(claimed: tuple[str, ...], expected: tuple[str, ...]) -> None:
    """Raises RecordError unless a record has the cluster, namespace and name of its key."""
    if claimed != expected:
        text = "/".join(escaped(part) for part in claimed)
        raise RecordError(f"it describes {text} but is stored as {'/'.join(expected)}")


def canonical_address(text: str) -> str | None:
    """Returns an IP address in the canonical form that the apiserver demands; None if invalid."""
    try:
        if ":" not in text:
            return socket.inet_ntoa(socket.inet_pton(socket.AF_INET, text))
        address = IPv6Address(socket.inet_pton(socket.AF_INET6, text))
    except (OSError, ValueError):
        return None
    return str(address.ipv4_mapped or address)


def _is_forbidden(address: str) -> bool:
    if ":" not in address:
        return address == "0.0.0.0" or address.startswith(("127.", "169.254.", "224.0.0."))
    parsed = IPv6Address(address)
    link_local_multicast = parsed.is_multicast and parsed.packed[1] & 0x0F == 2
    return address in ("::", "::1") or parsed.is_link_local or link_local_multicast


def clean_ports(ports: Iterable[Port]) -> tuple[tuple[Port, ...], str]:
    """The valid ports, sorted, and the error of the first invalid one."""
    usable: dict[str, Port] = {}
    first_fault = ""
    for port in ports:
        fault = _port_fault(port) or ("its name is used twice" if port.name in usable else "")
        if not fault and port.app_protocol and not is_label_key(port.app_protocol):
            fault = f"appProtocol '{escaped(port.app_protocol)}' is invalid, so it is left out"
            usable[port.name] = replace(port, app_protocol="")
        elif not fault:
            usable[port.name] = port
        if fault and not first_fault:
            first_fault = f"port '{escaped(port.name)}': {fault}"
    return tuple(sorted(usable.values())), first_fault


def _port_fault(port: Port) -> str:
    if port.name and not is_dns_label(port.name):
        return "its name is not a DNS label"
    if not 0 < port.number < 65536:
        return "its number is not between 1 and 65535"
    if port.protocol not in _PROTOCOLS:
        return f"protocol '{escaped(port.protocol)}' is not TCP, UDP or SCTP"
    return ""


def clean_backends(
    unchecked: Iterable[Backend | None], known: Iterable[Backend], drops: list[Drop]
) -> Steps[tuple[Backend, ...]]:
    """Validates backends, adding to `drops`. One that equals a `known` backend is reused."""
    checked = {backend.address: backend for backend in known}
    backends: dict[str, Backend] = {}
    for number, candidate in enumerate(unchecked, 1):
        if not number % _BACKENDS_A_STEP:
            yield
        if candidate is None:
            continue
        backend = checked.get(candidate.address)
        if backend != candidate:
            backend = _clean(candidate, drops)
        if backend is None:
            continue
        if duplicate := backends.get(backend.address):
            detail = "the address is listed again; its first ready entry counts"
            drops.append(Drop(backend.address, DropReason.DUPLICATE_ADDRESS, detail))
            backend = max(duplicate, backend, key=liveness)
        backends[backend.address] = backend
    return tuple(backends.values())


def _clean(backend: Backend, drops: list[Drop]) -> Backend | None:
    address = canonical_address(backend.address)
    if address is None:
        detail = "not an IP address"
        drops.append(Drop(escaped(backend.address), DropReason.INVALID_ADDRESS, detail))
        return None
    if _is_forbidden(address):
        detail = "Kubernetes refuses unspecified, loopback and link-local addresses"
        drops.append(Drop(address, DropReason.FORBIDDEN_ADDRESS, detail))
        return None
    if address != backend.address:
        backend = replace(backend, address=address)
    if backend.hostname and not is_dns_label(backend.hostname):
        detail = f"hostname '{escaped(backend.hostname)}' is not a DNS label"
        drops.append(Drop(address, DropReason.INVALID_HOSTNAME, detail))
        backend = replace(backend, hostname="")
    return _clean_zones(backend, drops) if backend.zone or backend.for_zones else backend


def _clean_zones(backend: Backend, drops: list[Drop]) -> Backend:
    zone = backend.zone if is_label_value(backend.zone) else ""
    hints = tuple(dict.fromkeys(filter(is_label_value, backend.for_zones)))[:_MAX_HINTS]
    if zone != backend.zone:
        detail = f"zone '{escaped(backend.zone)}' is not a label value"
    elif hints != backend.for_zones:
        detail = f"zone hints must be distinct label values, {_MAX_HINTS} at most"
    else:
        return backend
    drops.append(Drop(backend.address, DropReason.INVALID_ZONE, detail))
    return replace(backend, zone=zone, for_zones=hints)
