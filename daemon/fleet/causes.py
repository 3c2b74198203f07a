"""Finds the faults of clusters and of the links between them. Each is reported once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from shlex import quote
from typing import NamedTuple

from daemon.debug.v1 import debug_pb2 as pb
from daemon.fleet.clusters import is_down, member_records
from daemon.fleet.model import Cluster, Link, Presence, Problem
from daemon.runtime.findings import Severity, some

# A peer's etcd answers, but nothing writes to it.
_NOT_PUBLISHING = ("HeartbeatStopped", "LeasesExpiring", "SourceExpired")
# What a joined peer's address does while it has no exporter Pod.
_NOT_LISTENING = ("PortClosed", "NoHandshake")
# A member record gives no reason.
_NO_CONNECTION = ("Unreachable", "NameNotResolved", *_NOT_LISTENING, "")
_OUR_PODS = "app.kubernetes.io/name=clustermesh-sync,app.kubernetes.io/component"
_SEE_PODS = "See whether its Pods run, and read their logs:"
_DAEMON_FIX = f"{_SEE_PODS}\n  kubectl get pods -A -l {_OUR_PODS}=sync"


class Cause(NamedTuple):
    """A problem, and the links whose faults it explains."""

    problem: Problem
    links: Sequence[Link] = ()


def dead_exporters(clusters: Sequence[Cluster], used: Sequence[Link]) -> Iterator[Cause]:
    """A cause for each exporter that is down, by its own daemon's word or by what its peers see."""
    to_peer = grouped((link for link in used if link.etcd != "ready"), lambda link: link.peer)
    read = {link.peer for link in used if link.etcd == "ready" and link.reported}
    for cluster in clusters:
        status, name = cluster.status, cluster.name
        links = to_peer.get(name, [])
        is_known = status is not None and status.HasField("exporter_live")
        signs = [link for link in links if _shows_no_exporter(link, by_address=not is_known)]
        if status and is_known and not status.exporter_live:
            why = "it no longer renews its Lease"
        elif signs and name not in read:
            why = _etcd_step(signs[0]).detail
        else:
            continue
        effect = f", so {listed(_readers(links))} cannot read it" if links else ""
        message = f"the exporter of {name} is down{effect}: {why}"
        fix = (
            f"{_SEE_PODS}\n  kubectl get pods -A -l {_OUR_PODS}=exporter --context {quote(name)}\n"
            "If you have removed the exporter, delete the Lease clustermesh-sync-exporter too."
        )
        problem = Problem(Severity.ERROR, "ExporterDown", name, message, fix)
        if signs and not (is_known or _is_joined(signs[0])):  # it may be clustermesh-apiserver
            problem = replace(problem, fix=_etcd_step(signs[0]).fix, fix_from=signs[0].reader)
        yield Cause(replace(problem, seen_by=_readers(links)), links)


def one_way_peerings(clusters: Sequence[Cluster], links: Iterable[Link]) -> Iterator[Cause]:
    """A cause for each cluster that lacks, as peers, clusters that have it as theirs."""
    statuses = {each.name: each.status for each in clusters if each.status}
    members = member_records(list(statuses.values()))
    peers_of = {name: {view.name for view in member.peers} for name, member in members.items()}
    peers_of |= {
        name: {peer.name for peer in status.clusters}
        for name, status in statuses.items()
        if status.replica.ready
    }

    def is_one_way(link: Link) -> bool:
        if link.peer not in peers_of:
            return _etcd_step(link).reason == "ClientCertificateRejected"
        own = statuses[link.reader].replica.cluster_name if link.reported else link.reader
        return own not in peers_of[link.peer]

    for name, found in grouped(filter(is_one_way, links), lambda link: link.peer).items():
        readers = _readers(found)
        lack = "has no peer" if name in peers_of else "does not accept the certificate of"
        message = f"{name} {lack} {listed(readers)}, so the peering is one-way"
        fix = f"Put the file of each of them in the config directory of {name}."
        if any(map(_is_joined, found)):
            contexts = "".join(f" --context {quote(each)}" for each in (name, *readers))
            fix = f"Give each cluster the other's Peer:\n  clustermesh-sync join{contexts}"
        problem = Problem(Severity.ERROR, "OneWayPeering", name, message, fix, seen_by=readers)
        missing = (Link(name, reader, "") for reader in readers)
        yield Cause(problem, [*found, *missing])


def etcd_faults(broken: Sequence[Link]) -> Iterator[Cause]:
    """The causes for links whose etcd is not ready."""
    cut = [link for link in broken if _etcd_step(link).reason in _NO_CONNECTION]
    for name, links in _by_common_cluster(cut):
        yield _cause("EtcdUnreachable", name, links, "cannot reach the etcd of", _etcd_step)
    others = (link for link in broken if _etcd_step(link).reason not in _NO_CONNECTION)
    by_reason = grouped(others, lambda link: f"{link.peer} {_etcd_step(link).reason}")
    for links in by_reason.values():
        reason = _etcd_step(links[0]).reason
        severity = Severity.WARNING if reason == "Syncing" else Severity.ERROR
        problem, _ = _cause(reason, links[0].peer, links, "cannot read", _etcd_step)
        yield Cause(replace(problem, severity=severity), links)


def pod_faults(links: Sequence[Link]) -> Iterator[Cause]:
    """The causes for Pod networks that no longer answer, and then for those that never have."""
    for name, cut in _by_common_cluster([each for each in links if each.pods == "unreachable"]):
        yield _cause("PodsUnreachable", name, cut, "cannot reach the Pods of", _pods_step)
    for name, cut in _by_common_cluster([each for each in links if each.pods == "never answered"]):
        problem, _ = _cause("PodsNeverAnswered", name, cut, "cannot probe the Pods of", _pods_step)
        # A NetworkPolicy may stop only the probes, and no traffic has been moved.
        yield Cause(replace(problem, severity=Severity.WARNING, fails=False))


def drains(clusters: Sequence[Cluster], links: Iterable[Link]) -> Iterator[Cause]:
    """A cause for each cluster that is drained or blocked, since that is easily forgotten."""
    declared = {
        each.name: each.status.replica.declared_drain.reason
        for each in clusters
        if each.status and each.status.replica.HasField("declared_drain")
    }
    following: defaultdict[str, list[Link]] = defaultdict(list)
    by_policy = []
    for link in links:
        if link.mode == "Drained" and link.reported and link.reported.HasField("declared_drain"):
            declared.setdefault(link.peer, link.reported.declared_drain.reason)
            following[link.peer].append(link)
        elif link.mode:
            by_policy.append(link)
    mesh_names = {each.name: each.mesh_name for each in clusters}
    for name, reason in declared.items():
        message = f"{name} has drained itself ({reason or 'no reason was given'})"
        own = mesh_names[name]
        fix = (
            f"If the work there is done:\n  clustermesh-sync undrain {own} --context {quote(name)}"
        )
        problem = Problem(Severity.WARNING, "Drained", name, message, fix, fails=False)
        yield Cause(problem, [*following[name], Link(name, name, "ready")])
    for found in grouped(by_policy, lambda link: f"{link.mode} {link.peer}").values():
        name, mode, readers = found[0].peer, found[0].mode, _readers(found)
        reasons = (link.reported.mode_reason for link in found if link.reported)
        why = next(filter(None, reasons), "no reason was given")
        message = f"{name} is {mode.lower()} in {listed(readers)} ({why})"
        undo = "undrain" if mode == "Drained" else "unblock"
        commands = "".join(
            f"\n  clustermesh-sync {undo} {name} --context {quote(r)}" for r in readers
        )
        problem = Problem(Severity.WARNING, mode, name, message, f"To end that:{commands}")
        yield Cause(replace(problem, seen_by=readers, fails=False), found)


def silent_daemons(clusters: Sequence[Cluster]) -> Iterator[Problem]:
    for cluster in clusters:
        answer, name = cluster.answer, cluster.name
        if answer and answer.error and cluster.presence is Presence.NO_ANSWER:
            state = "is down" if is_down(cluster) else "does not answer"
            message = f"the daemon of {name} {state}: {answer.error}"
            fix = _DAEMON_FIX if is_down(cluster) and not answer.by_address else ""
            yield Problem(Severity.ERROR, answer.error.reason, name, message, fix, name)


def listed(names: Collection[str]) -> str:
    """Such as "east, north and west"."""
    return " and ".join(some(names, 4).rsplit(", ", 1)) if len(names) <= 4 else some(names)


def grouped(links: Iterable[Link], key: Callable[[Link], str]) -> Mapping[str, list[Link]]:
    groups: defaultdict[str, list[Link]] = defaultdict(list)
    for link in links:
        groups[key(link)].append(link)
    return groups


def _by_common_cluster(links: Sequence[Link]) -> Iterator[tuple[str, list[Link]]]:
    """Groups broken links by the cluster that is at one end of the most of them.

    A cluster that is cut off fails to reach each peer, and each peer fails to reach it. That is one
    fault. In a tie, the cluster that cannot be reached is named.
    """
    while links:
        inbound = Counter(link.peer for link in links)
        ends = inbound + Counter(link.reader for link in links)
        name = max((ends[each], inbound[each], each) for each in ends)[2]
        yield name, [link for link in links if name in (link.reader, link.peer)]
        links = [link for link in links if name not in (link.reader, link.peer)]


def _cause(
    reason: str, name: str, links: list[Link], fails_to: str, step_of: Callable[[Link], pb.Step]
) -> Cause:
    readers = _readers(link for link in links if link.peer == name)
    peers = [link.peer for link in links if link.reader == name]
    parts = [f"{listed(readers)} {fails_to} {name}"] if readers else []
    parts += [f"{name} {fails_to} {listed(peers)}"] if peers else []
    witness = min(links, key=lambda link: (link.reported is None, link.peer != name))
    step = step_of(witness)
    message = ", and ".join(parts) + (f": {step.detail}" if step.detail else "")
    there = quote(witness.reader)
    fix = step.fix or f"Ask that cluster:\n  clustermesh-sync status --context {there}"
    problem = Problem(Severity.ERROR, reason, name, message, fix, witness.reader, _readers(links))
    return Cause(problem, links)


def _shows_no_exporter(link: Link, *, by_address: bool) -> bool:
    """With `by_address`, it counts if a joined peer's address worked before and now refuses us."""
    reason = _etcd_step(link).reason
    closed = reason in _NOT_LISTENING and _is_joined(link) and link.etcd != "connecting"
    return reason in _NOT_PUBLISHING or (by_address and closed)


def _is_joined(link: Link) -> bool:
    return link.reported is None or link.reported.joined


def _readers(links: Iterable[Link]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(link.reader for link in links))


def _etcd_step(link: Link) -> pb.Step:
    return link.reported.problem if link.reported else pb.Step()


def _pods_step(link: Link) -> pb.Step:
    return link.reported.pod_network.problem if link.reported else pb.Step()
