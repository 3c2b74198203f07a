"""Says in words what has changed between two states of the fleet."""

from collections.abc import Iterator

from daemon.fleet.model import Change, Fleet, Link, Mark, Presence
from daemon.fleet.services import CellChange
from daemon.runtime.findings import Severity


def cluster_changes(before: Fleet, after: Fleet, now: float) -> Iterator[Change]:
    """The changes of the daemons and of their links. A first answer is no change."""
    earlier = {each.context: each for each in before.clusters if each.answer}
    for cluster in after.clusters:
        old, name = earlier.get(cluster.context), cluster.name
        if old is None or old.presence is Presence.ASKING:
            continue
        if old.status and cluster.presence is Presence.NO_ANSWER:
            yield Change(now, name, "its daemon stopped answering", Severity.ERROR)
        elif cluster.status and not old.status:
            leader = cluster.status.replica.identity
            text = "its daemon answers" + (f"; the leader is {leader}" if leader else "")
            yield Change(now, name, text, Severity.OK)
        elif cluster.status and old.status:
            peers = {each.name for each in cluster.status.clusters}
            had = {each.name for each in old.status.clusters}
            yield from (Change(now, name, f"{peer} became a peer") for peer in peers - had)
            yield from (Change(now, name, f"{peer} is no longer a peer") for peer in had - peers)
    for ends, link in after.links.items():
        if ends in before.links:
            yield from _link_changes(before.links[ends], link, now)


def _link_changes(old: Link, new: Link, now: float) -> Iterator[Change]:
    if new.etcd != old.etcd:
        severity = Severity.OK if new.etcd == "ready" else Severity.ERROR
        yield Change(now, new.reader, f"the etcd of {new.peer} is {new.etcd}", severity)
    if new.pods != old.pods and new.pods in ("reachable", "unreachable"):
        severity = Severity.OK if new.pods == "reachable" else Severity.ERROR
        yield Change(now, new.reader, f"the Pods of {new.peer} are {new.pods}", severity)
    if new.mode != old.mode and new.reported and old.reported:
        mode = new.mode.lower() or f"no longer {old.mode.lower()}"
        yield Change(now, new.reader, f"{new.peer} is {mode}")


def service_change(cluster: str, change: CellChange, now: float) -> Change | None:
    """The change of one cell. None if neither its count nor its marks have changed."""
    key, before, after = change
    if after is None:
        return before and Change(now, cluster, f"{key} is gone", service=key)
    if before and (before.ready, before.marks) == (after.ready, after.marks):
        return None
    was = f"was {before}" if before else "new"
    text = ", ".join((f"{key} has {after.ready} ready", *after.marks)) + f" ({was})"
    severity = Severity.WARNING if any(m.is_problem for m in after.marks) else Severity.NOTE
    return Change(
        now, cluster, text, Severity.ERROR if Mark.NO_ENDPOINT in after.marks else severity, key
    )
