"""Puts a verdict into words: its cause, and what to do about it."""

from collections.abc import Sequence

from clustermesh.formats.records import Drop
from daemon.features.probes.targets import Listed
from daemon.features.probes.verdict import RECOVERY, Doubt, Verdict
from daemon.imports.health import PodNetwork, Reach
from daemon.local.own_pods import PROBE_PORT
from daemon.runtime.findings import RUN_DOCTOR, some

OPTED_OUT = PodNetwork(cause="its PeerPolicy sets probe to false")
OWN_CLUSTER_FIX = (
    "Check the network of the leader's node, that the Service clustermesh-sync-probes has "
    f"endpoints, and that policies let the daemon reach their port {PROBE_PORT}."
)


def describe(
    verdict: Verdict, listed: Listed | None, refused: Sequence[Drop], *, own: str, peer: str
) -> PodNetwork:
    """The verdict of `own` on `peer`. While silence proves nothing, that is NOT_PROBED."""
    if listed is None or (verdict.addresses and verdict.reach is Reach.NOT_PROBED):
        return PodNetwork()
    if not verdict.addresses:
        return _without_addresses(listed, refused)
    if verdict.reach is Reach.REACHABLE and not verdict.doubt:
        return PodNetwork(Reach.REACHABLE)
    tried = f"TCP port {listed.port} at {some(verdict.addresses)}"
    if verdict.doubt:
        return _in_doubt(verdict.doubt, f"nothing answers on {tried}", listed)
    fix = (
        f"Check that {own}'s Pods have a route to {peer}'s Pods and back, and that "
        f"firewalls and network policies at both ends let TCP port {listed.port} through."
    )
    if listed.cilium:
        fix += " A Cilium egress policy on the daemon needs toEntities: [health]."
    if verdict.reach is Reach.NEVER_ANSWERED:
        return PodNetwork(verdict.reach, f"nothing has ever answered on {tried}", fix)
    fix += f" Traffic returns after {RECOVERY:.0f} seconds of answers."
    return PodNetwork(verdict.reach, f"its Pods stopped answering on {tried}", fix)


def paused(verdict: Verdict, unreadable: str) -> PodNetwork:
    """The verdict while an unreadable policy stops the probes. Only UNREACHABLE stays in force."""
    cause = f"probes are paused, because its PeerPolicy cannot be read ({unreadable})"
    fix = "Correct the policy, or grant the right that this lists:" + RUN_DOCTOR
    if verdict.reach is Reach.UNREACHABLE:
        return PodNetwork(verdict.reach, f"its Pods stopped answering, and {cause}", fix)
    return PodNetwork(cause=cause, fix=fix)


def _without_addresses(listed: Listed, refused: Sequence[Drop]) -> PodNetwork:
    if refused:
        cause = f"none of its probe addresses may be dialled ({refused[0].address}: "
        fix = "Check its PeerPolicy's allowedCIDRs, and that no two clusters' ranges overlap."
        return PodNetwork(cause=f"{cause}{refused[0].detail})", fix=fix)
    if listed.cilium:
        fix = "Join it, or if it runs Cilium, turn on endpointHealthChecking there."
        return PodNetwork(cause="it publishes no address to probe", fix=fix)
    fix = "Upgrade the chart in that cluster."
    return PodNetwork(cause="its member record has no address to probe", fix=fix)


def _in_doubt(doubt: Doubt, silence: str, listed: Listed) -> PodNetwork:
    match doubt:
        case Doubt.OWN_CLUSTER:
            but = "no Pod of ours in this cluster answers either"
            fix = OWN_CLUSTER_FIX
        case Doubt.ONE_ADDRESS:
            but = "one address proves nothing"
            more = "nodes with health checking" if listed.cilium else "replicas of the exporter"
            fix = f"Check the route to its Pods. For failover, it needs two or more {more}."
        case Doubt.OUTDATED:
            but = "those addresses may be out of date"
            fix = "Restore the link to its etcd, or drain it if it is down."
    return PodNetwork(cause=f"{silence}, but {but}, so no traffic is moved", fix=fix)
