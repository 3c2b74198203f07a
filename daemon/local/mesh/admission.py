"""Decides which Peers are accepted. The daemon, the exporter and `join` all use it. No I/O.

1. Put the Peers in order: those that are already accepted come first, and then the oldest.
2. Parse each one's spec. A Peer with an invalid field is refused.
3. Refuse a Peer whose ID, CA or Pod range clashes with this cluster's, or with an earlier Peer's.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_network
from types import MappingProxyType
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm

from clustermesh.formats.member import MAX_AUTHORITIES, MAX_ENDPOINTS
from clustermesh.formats.records import MAX_CLUSTERS
from clustermesh.formats.validate import CLUSTER_NAME_RULE, escaped, is_cluster_name
from clustermesh.peers.authority import SERVER_NAME, fingerprint
from clustermesh.peers.config_file import ConfigError, parse_endpoint
from clustermesh.peers.etcd_config import Target
from daemon.local.mesh.peer import ACCEPTED, Peer, PeerSpec

Network = IPv4Network | IPv6Network

MAX_RANGES = 64
INVALID_NAME = "InvalidName"
# `cryptography` parses a certificate's parts when they are first used, and raises any of these.
_UNPARSABLE = (
    *(ValueError, TypeError, KeyError, UnsupportedAlgorithm),
    *(x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType),
)


class Accepted(NamedTuple):
    """A valid Peer, parsed."""

    name: str
    cluster_id: int
    targets: tuple[Target, ...] = ()
    authorities: tuple[x509.Certificate, ...] = ()
    networks: tuple[Network, ...] = ()


class Refused(NamedTuple):
    """Why a Peer is not accepted. `reason` goes into its Accepted condition."""

    reason: str
    message: str
    fix: str
    kept: Accepted | None = None  # its last accepted form, which stays in use


def admit(
    peers: Iterable[Peer], own: Accepted, standing: Mapping[str, Accepted] = MappingProxyType({})
) -> dict[str, Accepted | Refused]:
    """The verdict on each Peer, by name. The entry for this cluster, `own`, is left out.

    `standing` has the forms that are in use now. A refused Peer keeps its own, and so its claims.
    """
    peers = sorted(peers, key=lambda peer: _precedence(peer, peer.metadata.name in standing))
    claims, verdicts = _Claims(), dict[str, Accepted | Refused]()
    claims.add(own._replace(networks=own_networks(peers, own)))
    for peer in peers:
        if (name := peer.metadata.name) != own.name:
            verdict = parse(name, peer.spec)
            if isinstance(verdict, Accepted):
                verdict = next(claims.clashes(verdict), verdict)
            if isinstance(verdict, Accepted):
                claims.add(verdict)
            elif (kept := standing.get(name)) and not claims.has_authority_of(kept):
                claims.add(kept)
                verdict = verdict._replace(kept=kept)
            verdicts[name] = verdict
    return verdicts


def in_use(verdicts: Mapping[str, Accepted | Refused]) -> dict[str, Accepted]:
    """The accepted Peers, and the last accepted form of each refused one that has any."""
    forms = (each if isinstance(each, Accepted) else each.kept for each in verdicts.values())
    return {form.name: form for form in forms if form}


def own_networks(
    peers: Iterable[Peer], own: Accepted, if_invalid: tuple[Network, ...] = ()
) -> tuple[Network, ...]:
    """This cluster's Pod ranges. They are all that its own entry among the Peers is used for."""
    for peer in peers:
        if peer.metadata.name == own.name and not own.networks:
            listed = parse(own.name, peer.spec)
            return listed.networks if isinstance(listed, Accepted) else if_invalid
    return own.networks


@lru_cache(maxsize=2 * MAX_CLUSTERS)
def parse(name: str, spec: PeerSpec) -> Accepted | Refused:
    """Parses one Peer's spec, without a look at any other Peer."""
    if not is_cluster_name(name) or name == "local":
        fix = f'Name it after its cluster, in {CLUSTER_NAME_RULE}. "local" is reserved.'
        return Refused(INVALID_NAME, f'"{escaped(name)}" is not a cluster name', fix)
    if not 1 <= spec.cluster_id <= MAX_CLUSTERS:
        message = f"spec.clusterID is {spec.cluster_id}, and not from 1 to {MAX_CLUSTERS}"
        return Refused("InvalidID", message, _copy_fix(name))
    try:
        targets = _targets(spec.endpoints)
    except ConfigError as error:
        return Refused("InvalidEndpoint", f"spec.endpoints: {error}", _copy_fix(name))
    try:
        authorities = _authorities(spec.ca)
    except ValueError as error:
        return Refused("InvalidCA", f"spec.ca {error}", _copy_fix(name))
    try:
        networks = _networks(spec.pod_cidrs)
    except ValueError as error:
        return Refused(
            "InvalidPodCIDR", f"spec.podCIDRs: {error}", "List ranges such as 10.2.0.0/16."
        )
    return Accepted(name, spec.cluster_id, targets, authorities, networks)


class _Claims:
    """The IDs, CAs and Pod ranges of the clusters that have been accepted so far."""

    def __init__(self) -> None:
        self._ids: dict[int, str] = {}
        self._authorities: dict[object, str] = {}
        self._networks: list[tuple[Network, str]] = []

    def add(self, peer: Accepted) -> None:
        self._ids[peer.cluster_id] = peer.name
        self._authorities |= dict.fromkeys(_identities(peer), peer.name)
        self._networks += ((network, peer.name) for network in peer.networks)

    def has_authority_of(self, peer: Accepted) -> bool:
        return any(each in self._authorities for each in _identities(peer))

    def clashes(self, peer: Accepted) -> Iterator[Refused]:
        if other := self._ids.get(peer.cluster_id):
            fix = f"Give {peer.name} a free ID, in its chart's exporter.clusterID and in this Peer."
            yield Refused("IDClash", f"{other} already has the ID {peer.cluster_id}", fix)
        for other in filter(None, map(self._authorities.get, _identities(peer))):
            message = f"its CA has the key or the name of {other}'s, so one could pose as the other"
            yield Refused("CAClash", message, _copy_fix(peer.name))
        for network in peer.networks:
            for taken, other in self._networks:
                if network.version == taken.version and network.overlaps(taken):
                    message = f"its Pod range {network} overlaps {taken}, which is {other}'s"
                    fix = (
                        "Correct spec.podCIDRs. Clusters whose Pod ranges overlap cannot be joined."
                    )
                    yield Refused("PodCIDRClash", message, fix)


def _precedence(peer: Peer, standing: bool) -> tuple[bool, bool, bool, str, str]:
    """A sort key. A Peer that was edited since it was accepted follows those that were not."""
    meta = peer.metadata
    accepted = [c for c in peer.status.conditions if (c.type, c.status) == (ACCEPTED, "True")]
    unchanged = any(each.observed_generation == meta.generation for each in accepted)
    return not unchanged, not accepted, not standing, meta.creation_timestamp, meta.name


def _identities(peer: Accepted) -> Iterator[object]:
    # TLS libraries find a CA by its name, so a second one of that name could hide the first.
    for authority in peer.authorities:
        yield fingerprint(authority)
        # They ignore the case of each value, and the spaces around it.
        yield frozenset((each.oid, *str(each.value).lower().split()) for each in authority.subject)


def _targets(endpoints: Sequence[str]) -> tuple[Target, ...]:
    if not 1 <= len(endpoints) <= MAX_ENDPOINTS:
        raise ConfigError(f"it must have from 1 to {MAX_ENDPOINTS} entries")
    parsed = [parse_endpoint(each.strip(), tls_by_default=True) for each in endpoints]
    if not all(tls for _, _, tls in parsed):
        raise ConfigError("a peer is never reached without TLS, so http:// is not allowed")
    targets = {Target(SERVER_NAME, port, True, host, is_member=True) for host, port, _ in parsed}
    return tuple(sorted(targets))


def _authorities(text: str) -> tuple[x509.Certificate, ...]:
    if "PRIVATE KEY" in text:
        raise ValueError("holds a private key, which must never leave its cluster: rotate that CA")
    try:
        found = x509.load_pem_x509_certificates(
            "\n".join(map(str.strip, text.splitlines())).encode()
        )
        are_cas = [
            c.extensions.get_extension_for_class(x509.BasicConstraints).value.ca for c in found
        ]
        list(_identities(Accepted("", 0, authorities=tuple(found))))
    except x509.ExtensionNotFound:
        are_cas = [False]
    except _UNPARSABLE:
        raise ValueError("holds no PEM certificate, or a damaged one") from None
    if not all(are_cas):
        raise ValueError("holds a certificate that is not a CA's")
    if len(found) > MAX_AUTHORITIES:
        raise ValueError(f"holds more than {MAX_AUTHORITIES} certificates")
    return tuple(found)


def _networks(ranges: Sequence[str]) -> tuple[Network, ...]:
    if len(ranges) > MAX_RANGES:
        raise ValueError(f"it has more than {MAX_RANGES} entries")
    networks = []
    for text in ranges:
        try:
            networks.append(ip_network(text.strip(), strict=False))
        except ValueError:
            raise ValueError(f'"{escaped(text)}" is not an address range') from None
    return tuple(networks)


def _copy_fix(name: str) -> str:
    return (
        f"Copy the Peer as its cluster prints it:\n"
        f"  clustermesh-sync join --context {name} --dry-run -o yaml"
    )
