"""Picks an import's ClusterSet IPs by hashing, so that every cluster picks the same. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple, Self

from clustermesh.formats.validate import canonical_address, escaped
from daemon.local.export_status import PIN
from kube.cache.store import Name
from kube.conditions import Verdict
from kube.types import ServiceCidr

Network = IPv4Network | IPv6Network


class NoAddressError(Exception):
    """An import cannot get an address now. `reason` goes into its ClusterSetIP condition."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def family_of(address: str) -> str:
    return "IPv6" if ":" in address else "IPv4"


def networks_of(cidr: ServiceCidr) -> list[Network]:
    return [ip_network(text, strict=False) for text in cidr.spec.cidrs]


def usable(network: Network) -> range:
    """The addresses that the apiserver allocates: not the first, nor IPv4's broadcast address."""
    return range(int(network[0]) + 1, int(network[-1]) + (network.version == 6))


def can_allocate(networks: Sequence[Network], text: str) -> bool:
    address = ip_address(text)
    return any(address in network and int(address) in usable(network) for network in networks)


def probe_order(name: Name, network: Network) -> Iterator[str]:
    """Each address of the network, starting at the hash of the name and wrapping around.

    Clusters pick the same address only if they all use this order, so it must never change.
    """
    return _from_hash(name, network, usable(network))


def ordinary_order(name: Name, network: Network) -> Iterator[str]:
    """Like `probe_order`, but for an ordinary range, whose lowest addresses come last.

    Kubernetes leaves those to Services with a fixed address, such as the cluster's DNS.
    """
    everything, lowest = usable(network), min(max(16, network.num_addresses // 16), 256)
    for part in (everything[lowest:], everything[:lowest]):
        yield from _from_hash(name, network, part)


def _from_hash(name: Name, network: Network, numbers: range) -> Iterator[str]:
    kind, size = type(network[0]), numbers.stop - numbers.start
    start = int.from_bytes(sha256("/".join(name).encode()).digest())
    return (str(kind(numbers.start + (start + step) % size)) for step in range(size))


class Ranges(NamedTuple):
    """The ServiceCIDRs named by --clusterset-service-cidr, and why any of them is unusable."""

    names: Sequence[str]
    networks: Sequence[Network]
    problems: Sequence[tuple[str, str]]  # a reason and a message

    @classmethod
    def of(cls, names: Sequence[str], cidrs: Mapping[Name, ServiceCidr], readable: bool) -> Self:
        networks: list[Network] = []
        problems = []
        for name in names:
            if (cidr := cidrs.get(("", name))) is None:
                why = "does not exist" if readable else "is not served, or we may not list it"
                problems.append(("RangeMissing", f"ServiceCIDR {name} {why}"))
            elif cidr.metadata.deletion_timestamp:
                problems.append(("RangeTerminating", f"ServiceCIDR {name} is being deleted"))
            else:
                networks += networks_of(cidr)
        return cls(names, networks, problems)

    def choices(self, name: Name, family: str, pin: str) -> Iterator[str]:
        """The addresses of one family that the import may get, in order of preference."""
        yield from (each for each in self._pinned(pin)[0] if family_of(each) == family)
        for network in self.networks:
            if f"IPv{network.version}" == family:
                yield from probe_order(name, network)

    def are_first_choices(self, name: Name, ips: Sequence[str], pin: str) -> bool:
        return all(next(self.choices(name, family_of(ip), pin), ip) == ip for ip in ips)

    def has(self, family: str) -> bool:
        return any(f"IPv{network.version}" == family for network in self.networks)

    def why_none(self, family: str) -> NoAddressError:
        """Builds the error that says why an import can get no address of this IP family."""
        problems = list(self.problems)
        if self.has(family):
            full = (str(each) for each in self.networks if f"IPv{each.version}" == family)
            message = f"every address of {', '.join(full)} is taken"
            problems.insert(0, ("RangeFull", f"ServiceCIDR {self._listed} is full: {message}"))
        elif not problems:
            problems.append(("RangeLacksFamily", f"ServiceCIDR {self._listed} has no {family}"))
        return NoAddressError(problems[0][0], "; ".join(message for _, message in problems))

    def verdict(self, name: Name, ips: Sequence[str], pin: str) -> Verdict:
        """The ClusterSetIP condition: whether every cluster would pick these addresses."""
        pinned, problems = self._pinned(pin)
        problems += self.problems
        for ip in ips:
            first = next(self.choices(name, family_of(ip), pin), None)
            if first is None and self.names and not self.problems:
                lack = self.why_none(family_of(ip))
                problems.append((lack.reason, f"{lack}, so {ip} is this cluster's own choice"))
            elif first and first != ip:
                wanted = "the pinned address" if first in pinned else "its first choice"
                message = (
                    f"{ip} differs from {wanted}, {first}, which was taken or not yet asked for "
                    "when the import got its address"
                )
                problems.append(("NotFirstChoice", message))
        if problems:
            return False, problems[0][0], "; ".join(message for _, message in problems)
        if held := [ip for ip in ips if ip in pinned]:
            return True, "Pinned", f"the export pins {' and '.join(held)}"
        return True, "FirstChoice", f"every cluster's first choice in ServiceCIDR {self._listed}"

    @property
    def _listed(self) -> str:
        return ", ".join(self.names)

    def _pinned(self, pin: str) -> tuple[list[str], list[tuple[str, str]]]:
        """Parses the clusterset-ip annotation into addresses and problems.

        If an address is invalid or outside the ranges, the whole annotation is ignored.
        """
        words = pin.replace(",", " ").split()
        ips = [ip for word in words[:2] if (ip := canonical_address(word.lower()))]
        if len({family_of(ip) for ip in ips}) < len(words):
            why = f'"{escaped(pin)}" is not one IP address, or one of each family'
        elif ips and not self.names:
            why = "the daemon runs without --clusterset-service-cidr"
        elif outside := [ip for ip in ips if not can_allocate(self.networks, ip)]:
            if self.problems:  # it may well lie in the range that cannot be used
                return [], []
            why = f"{outside[0]} is not a usable address of ServiceCIDR {self._listed}"
        else:
            return ips, []
        return [], [("InvalidPin", f"{PIN} is ignored: {why}")]
