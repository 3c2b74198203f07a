"""Works out which clusters there are, how each sees its peers, and what expires next."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.no_answer import Silence
from daemon.fleet.model import Answer, Cluster, Expiry, Link, Presence

_EXPIRING = {
    "CA": "the CA of {peer}",
    "client certificate": "{reader}'s client certificate for {peer}",
    "cache TTL": "{reader}'s cache of {peer}",
}


def is_skipped(answer: Answer) -> bool:
    """Whether the context came from --all-contexts, and has never shown anything of ours."""
    absent = answer.error is not None and answer.error.reason is Silence.NOT_INSTALLED
    return answer.optional and absent and answer.status is None


def clusters_of(answers: Sequence[Answer]) -> list[Cluster]:
    """A cluster for each answer, and then those that only a peer or a member record names.

    A kubeconfig may hold two meshes that use the same names. No context then gets the bare name,
    since a peer's link or a fix that mentions it could mean either.
    """
    statuses = [each.status for each in answers if each.status and not each.error]
    members = member_records(statuses)
    mentioned = {peer.name for status in statuses for peer in status.clusters}
    mentioned |= {peer.name for member in members.values() for peer in member.peers}
    claims = _claims([each.status for each in answers if each.status])
    found: dict[str, Cluster] = {}
    for answer in answers:
        if is_skipped(answer) or any(_is_repeat(answer, each) for each in found.values()):
            continue
        if answer.status:
            name = answer.status.replica.cluster_name
        else:
            name = _name_in(answer.context, mentioned - claims.keys())
        has_namesake = claims[name] > (1 if answer.status else 0)
        if name in found or has_namesake:
            name = f"{name} ({answer.context})"
        found[name] = Cluster(name, _presence(answer, members.get(name)), answer)
    for name in sorted(mentioned - found.keys()):
        only_exports = _reads_nothing(members.get(name))
        found[name] = Cluster(name, Presence.EXPORTER_ONLY if only_exports else Presence.NOT_ASKED)
    return list(found.values())


def member_records(statuses: Sequence[pb.ListClustersResponse]) -> dict[str, pb.MemberRecord]:
    """The member record of each cluster that some daemon is reading now."""
    claims = _claims(statuses)
    peers = (peer for status in statuses for peer in status.clusters if claims[peer.name] < 2)
    return {p.name: p.member for p in peers if p.state == "ready" and p.HasField("member")}


def links_of(clusters: Sequence[Cluster]) -> dict[tuple[str, str], Link]:
    """Each cluster's view of each peer, from its own daemon, or else from its member record."""
    members = member_records([each.status for each in clusters if each.status])
    links: list[Link] = []
    for cluster in clusters:
        if cluster.status:
            links += (link_of(cluster.name, peer) for peer in cluster.status.clusters)
        # The record repeats what the daemon last wrote, which a dead one does not update.
        elif cluster.name in members and not is_down(cluster):
            views = (view for view in members[cluster.name].peers if view.state)
            links += (Link(cluster.name, view.name, view.state, view.pods) for view in views)
    return {(link.reader, link.peer): link for link in links}


def link_of(reader: str, peer: pb.Cluster) -> Link:
    pods = peer.pod_network
    has_etcd = peer.state == "ready" and peer.HasField("etcd_round_trip_seconds")
    has_pods = pods.verdict == "reachable" and pods.HasField("round_trip_seconds")
    return Link(
        reader,
        peer.name,
        peer.state,
        pods.verdict,
        peer.etcd_round_trip_seconds if has_etcd else None,
        pods.round_trip_seconds if has_pods else None,
        "" if peer.mode == "Active" else peer.mode,
        peer,
    )


def is_down(cluster: Cluster) -> bool:
    """Whether the cluster's daemon is known not to run."""
    error = cluster.answer.error if cluster.answer else None
    return error is not None and error.reason is Silence.DOWN


def expiries_of(clusters: Sequence[Cluster]) -> list[Expiry]:
    """What expires, the earliest first. A CA that several clusters trust is listed once."""
    earliest: dict[str, Expiry] = {}
    for each in sorted(_expiries(clusters)):
        earliest.setdefault(each.what, each)
    return list(earliest.values())


def _expiries(clusters: Sequence[Cluster]) -> Iterator[Expiry]:
    for cluster in clusters:
        for each in cluster.status.expiries if cluster.status else ():
            if text := _EXPIRING.get(each.what):
                where = each.cluster if each.what == "CA" else cluster.name
                what = text.format(reader=cluster.name, peer=each.cluster)
                yield Expiry(each.time.seconds, where, what)


def daemon_of(replica: pb.Replica) -> tuple[str, str]:
    """What is equal in the answers of two contexts that lead to the same daemon."""
    return replica.cluster_name, replica.identity


def _claims(statuses: Sequence[pb.ListClustersResponse]) -> Counter[str]:
    """How many different daemons have each cluster name."""
    return Counter(name for name, _ in {daemon_of(each.replica) for each in statuses})


def _name_in(context: str, names: Collection[str]) -> str:
    """The cluster that a silent context stands for, as in `kind-west`. Else the context's name."""
    inside = [n for n in names if re.search(rf"(?<![a-z0-9]){re.escape(n)}(?![a-z0-9])", context)]
    longest = max(inside, key=len, default=context)
    return longest if all(each in longest for each in inside) else context


def _is_repeat(answer: Answer, other: Cluster) -> bool:
    """Whether --all-contexts has found a second context for the same daemon."""
    known = other.answer and other.answer.status
    same = known and answer.status and daemon_of(known.replica) == daemon_of(answer.status.replica)
    return answer.optional and bool(same)


def _presence(answer: Answer, member: pb.MemberRecord | None) -> Presence:
    if answer.error:
        reason = answer.error.reason
        # Only an exporter of Multi-Cluster Services has a Lease.
        unleased = reason is Silence.NOT_INSTALLED and _reads_nothing(member)
        only_exports = unleased or reason is Silence.EXPORTER_ONLY
        return Presence.EXPORTER_ONLY if only_exports else Presence.NO_ANSWER
    if answer.status is None:
        return Presence.ASKING
    return Presence.OLDER_RELEASE if answer.older_release else Presence.ANSWERED


def _reads_nothing(member: pb.MemberRecord | None) -> bool:
    return member is not None and not any(view.state for view in member.peers)
