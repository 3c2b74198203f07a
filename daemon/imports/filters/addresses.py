"""The address guard: a filter for backends whose address a local Service has, or may get.

The local proxy would send traffic for such an address to the local Service, and not to the backend.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from itertools import takewhile

from msgspec.structs import replace

from clustermesh.formats.records import Drop
from daemon.imports.decision import Decision
from daemon.imports.settings import OnOverlap


class Clash(StrEnum):
    """The values of `Drop.reason` that the address guard gives."""

    HELD = "HeldByLocalService"
    IN_RANGE = "InServiceCIDR"


class Ranges:
    """The local ServiceCIDRs. Their `prefixes` rule out most addresses without parsing them."""

    def __init__(self, cidrs: Sequence[tuple[str, str]] = ()) -> None:
        self._networks = [(name, ip_network(text, strict=False)) for name, text in cidrs]
        self.prefixes = [each for _, network in self._networks for each in text_prefixes(network)]

    def containing(self, address: str) -> str:
        """The name and CIDR of the range that has the address; empty if none does."""
        parsed = ip_address(address)
        return next((f"{name} ({net})" for name, net in self._networks if parsed in net), "")


def address_guard(
    decision: Decision, ranges: Ranges, holders: Mapping[str, str], on_overlap: OnOverlap
) -> Decision:
    """Leaves out each backend whose address is a local cluster IP.

    `holders` maps each cluster IP to its Service. A backend that only lies in one of the `ranges`
    is left out or gets a warning, as `on_overlap` says.
    """
    if not (decision.backends and (ranges.prefixes or holders)):
        return decision
    withheld: list[Drop] = []
    warnings: list[Drop] = []
    addresses = sorted([backend.address for backend in decision.backends])
    suspects = (holders.keys() & addresses).union(starting_with(ranges.prefixes, addresses))
    for address in sorted(suspects):
        if address in holders:
            detail = f"local Service {holders[address]} has this address"
            withheld.append(Drop(address, Clash.HELD, detail))
        elif label := ranges.containing(address):
            found = withheld if on_overlap is OnOverlap.WITHHOLD else warnings
            found.append(Drop(address, Clash.IN_RANGE, f"it lies in ServiceCIDR {label}"))
    decision = decision.without(withheld)
    return replace(decision, warnings=tuple(warnings)) if warnings else decision


def block_of(address: str) -> str:
    """The first two parts of an address, as in `10.96.` or `fd00:96:`."""
    separator = ":" if ":" in address else "."
    return "".join(part + separator for part in address.split(separator)[:2])


def text_prefixes(network: IPv4Network | IPv6Network) -> set[str]:
    """A set of strings such that every address in the network starts with one of them."""
    if isinstance(network, IPv6Network):
        groups = [int(group, 16) for group in network[0].exploded.split(":")]
        # The spelling of a zero group depends on the groups after it.
        return {
            "".join(f"{n:x}:" for n in takewhile(bool, groups[: min(network.prefixlen // 16, 7)]))
        }
    octets = min(3, -(-network.prefixlen // 8))
    blocks = network.subnets(new_prefix=max(network.prefixlen, 8 * octets))
    return {"".join(f"{octet}." for octet in block[0].packed[:octets]) for block in blocks}


def starting_with(prefixes: Iterable[str], addresses: list[str]) -> Iterator[str]:
    """Yields each address that starts with one of the prefixes. `addresses` must be sorted."""
    for prefix in prefixes:
        start = bisect_left(addresses, prefix)
        if start < len(addresses) and addresses[start].startswith(prefix):
            yield from addresses[start : bisect_left(addresses, f"{prefix}~", start)]
