"""Finds the addresses at which a peer may be probed. It does no I/O."""

from collections.abc import Collection
from typing import NamedTuple

from clustermesh.formats.member import Member
from clustermesh.formats.node_format import HEALTH_PORT
from clustermesh.formats.records import Backend, Drop
from clustermesh.formats.steps import finish
from clustermesh.formats.validate import clean_backends
from clustermesh.read.store.view import View
from daemon.imports.decision import Action, Decision, Reason
from daemon.imports.filters.guard import AddressGuard
from daemon.imports.filters.policy import Policy, peer_policy
from daemon.local.own_pods import PROBE_PORT

# A connection to etcd is checked every three seconds, but takes longer to be found dead.
_LONGEST_SILENCE = 5.0


class Listed(NamedTuple):
    """The addresses that a peer gives for probes, before any check."""

    addresses: tuple[str, ...] = ()
    cilium: bool = False  # they are its nodes' health addresses, and not those of our Pods there

    @property
    def port(self) -> int:
        return HEALTH_PORT if self.cilium else PROBE_PORT


def listed_by(view: View, now: float) -> Listed | None:
    """What the peer lists now. None if it is not healthy, or has not been heard from lately."""
    if view.problem or view.contact_at is None or now > view.contact_at + _LONGEST_SILENCE:
        return None
    if view.is_member:
        return Listed(view.member.probes) if isinstance(view.member, Member) else None
    return None if view.health_addresses is None else Listed(view.health_addresses, cilium=True)


def permitted(
    listed: Listed, cluster: str, policy: Policy, guard: AddressGuard, own: Collection[str]
) -> tuple[tuple[str, ...], list[Drop]]:
    """The addresses that pass the guards of a backend, and why each of the others does not.

    Where a backend would only get a warning, a probe address is left out.
    """
    drops: list[Drop] = []
    backends = finish(clean_backends(map(Backend, listed.addresses), (), drops))
    decision = Decision(Action.PUBLISH, Reason.SYNCED, backends)
    decision = guard.screen(peer_policy(decision, Policy(ranges=policy.ranges), ""))
    decision = guard.pod_ranges.screen(decision, cluster, ())
    ours = [
        Drop(each.address, "", "a local Pod has it") for each in backends if each.address in own
    ]
    refused = [*decision.drops, *decision.warnings, *ours]
    left_out = {drop.address for drop in refused}
    return tuple(each.address for each in backends if each.address not in left_out), drops + refused
