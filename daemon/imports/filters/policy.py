"""The PeerPolicy kind, and the filter that applies one to a peer's backends."""

from collections.abc import Sequence
from enum import StrEnum
from fnmatch import fnmatchcase
from ipaddress import ip_network
from socket import AF_INET, AF_INET6, inet_pton
from typing import NamedTuple

import msgspec

from clustermesh.formats.records import Drop
from clustermesh.formats.validate import escaped
from daemon.imports.decision import Action, Decision, Reason
from daemon.imports.rules import parse_percent
from daemon.runtime.durations import seconds_in
from kube.types import Condition, Model, Object, Resource

DEFAULT_MAX_IMPORTS = 5000
DEFAULT_GRACE_PERIOD = 60.0


class Mode(StrEnum):
    ACTIVE = "Active"
    DRAINED = "Drained"
    BLOCKED = "Blocked"


class Withheld(StrEnum):
    """The values of `Drop.reason` for backends that a PeerPolicy leaves out."""

    OUTSIDE_CIDRS = "OutsideAllowedCIDRs"
    OVER_LIMIT = "OverMaxEndpoints"
    POLICY_UNREADABLE = "PolicyUnreadable"


class NamespaceGlobs(Model, frozen=True):
    """The namespaces to which a peer may add endpoints. `deny` wins over `allow`."""

    allow: tuple[str, ...] = ("*",)
    deny: tuple[str, ...] = ()

    def permit(self, namespace: str) -> bool:
        allowed, denied = (
            any(fnmatchcase(namespace, glob) for glob in globs) for globs in (self.allow, self.deny)
        )
        return allowed and not denied


class PeerPolicySpec(Model, frozen=True):
    mode: str = ""
    reason: str = ""
    namespaces: NamespaceGlobs | None = None
    allowed_cidrs: tuple[str, ...] | None = msgspec.field(default=None, name="allowedCIDRs")
    max_endpoints: int | None = None
    max_imports: int | None = None
    probe: bool = True
    share: int | None = None
    grace_period: str = ""


class WithheldTally(Model, frozen=True):
    reason: str
    count: int
    example: str = ""


class PeerPolicyStatus(Model, frozen=True):
    observed_generation: int = 0
    peer: str = ""
    services: int | None = None
    pending_services: int | None = None
    ready_endpoints: int | None = None
    reserve_endpoints: int | None = None
    withheld_endpoints: int | None = None
    withheld: tuple[WithheldTally, ...] = ()
    spared_services: int | None = None
    spared: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()


class PeerPolicy(Object, frozen=True):
    api_version: str
    kind: str
    spec: PeerPolicySpec = PeerPolicySpec()
    status: PeerPolicyStatus = PeerPolicyStatus()


PEER_POLICIES = Resource("clustermesh-sync.dev/v1alpha1", "peerpolicies", PeerPolicy)


class Policy(NamedTuple):
    """A parsed PeerPolicy spec. While it is `unreadable`, no endpoint of its peer is added."""

    mode: Mode = Mode.ACTIVE
    reason: str = ""
    namespaces: NamespaceGlobs | None = None
    ranges: Sequence[tuple[bytes, bytes]] | None = None  # the first and last address of each
    max_endpoints: int | None = None
    unreadable: str = ""  # why the policy cannot be read; empty if it can
    max_imports: int = DEFAULT_MAX_IMPORTS
    probe: bool = True
    share: int | None = None  # in percent
    grace_period: float = DEFAULT_GRACE_PERIOD
    declared: bool = False  # the drain and its reason are the cluster's own

    @property
    def restricts(self) -> bool:
        """Whether the policy limits the peer's namespaces, addresses or number of endpoints."""
        return (self.namespaces, self.ranges, self.max_endpoints) != (None, None, None)

    @property
    def described(self) -> str:
        """The mode and its reason, for messages, as in "drained (kernel upgrade)"."""
        mode = "drained at its own request" if self.declared else self.mode.lower()
        return mode + (f" ({escaped(self.reason, 256)})" if self.reason else "")


NO_POLICY = Policy()


def read_policy(spec: PeerPolicySpec, last_good: Policy) -> Policy:
    """Parses a spec. If that fails, returns `last_good` marked as unreadable.

    Our CRD refuses such a spec, but a cluster may have another version of the CRD.
    """
    try:
        networks = [ip_network(cidr, strict=False) for cidr in spec.allowed_cidrs or ()]
        mode = Mode(spec.mode or Mode.ACTIVE)
        share = None if spec.share is None else parse_percent(str(spec.share))
        grace_period = seconds_in(spec.grace_period) if spec.grace_period else DEFAULT_GRACE_PERIOD
    except ValueError as error:
        return last_good._replace(unreadable=escaped(str(error)))
    ranges = [(network[0].packed, network[-1].packed) for network in networks]
    allowed = None if spec.allowed_cidrs is None else ranges
    imports = DEFAULT_MAX_IMPORTS if spec.max_imports is None else spec.max_imports
    return Policy(
        mode,
        spec.reason,
        spec.namespaces,
        allowed,
        spec.max_endpoints,
        max_imports=imports,
        probe=spec.probe,
        share=share,
        grace_period=grace_period,
    )


def effective_policy(policy: Policy, declared_drain: str | None) -> Policy:
    """The policy with the drain that its cluster has declared. A mode that is set here wins."""
    if declared_drain is None or policy.mode is not Mode.ACTIVE:
        return policy
    return policy._replace(mode=Mode.DRAINED, reason=declared_drain, declared=True)


def exclusion(policy: Policy, namespace: str) -> Reason | None:
    """Why the policy allows the peer no endpoints in this namespace; None if it allows them."""
    if policy.mode is Mode.BLOCKED:
        return Reason.BLOCKED
    permitted = policy.namespaces is None or policy.namespaces.permit(namespace)
    return None if permitted else Reason.NAMESPACE_DENIED


def peer_policy(decision: Decision, policy: Policy, namespace: str) -> Decision:
    """Leaves out the backends that the policy forbids, even while the peer is unreachable."""
    if reason := exclusion(policy, namespace):
        return excluded(decision, reason)
    if policy.ranges is None:
        return decision
    addresses = (backend.address for backend in decision.backends)
    outside = [address for address in addresses if not _within(policy.ranges, address)]
    detail = "it is outside the PeerPolicy's allowedCIDRs"
    return decision.without([Drop(address, Withheld.OUTSIDE_CIDRS, detail) for address in outside])


def excluded(decision: Decision, reason: Reason) -> Decision:
    """A decision that removes all of a cluster's backends, and records how many there were."""
    return Decision(Action.REMOVE, reason, excluded=len(decision.backends))


def _within(ranges: Sequence[tuple[bytes, bytes]], address: str) -> bool:
    try:
        packed = inet_pton(AF_INET6 if ":" in address else AF_INET, address)
    except OSError:  # an adopted slice may have an ambiguous address, such as 010.0.0.1
        return False
    return any(len(first) == len(packed) and first <= packed <= last for first, last in ranges)
