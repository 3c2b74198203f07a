"""Removes a cluster from the mesh: its Peer in the others, and all its own Peers if it answers."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from daemon.admin.mesh.clusters import Cluster, Progress, require_rights
from daemon.admin.mesh.peers import delete_peer, read_identity, read_peers
from daemon.admin.mesh.rotation_plan import is_from_git
from daemon.local.mesh.peer import Peer
from daemon.runtime.feature import Permission
from daemon.runtime.findings import Finding, some, warning


class Departure(NamedTuple):
    """One cluster's part in it."""

    cluster: Cluster
    name: str  # empty if it has not joined
    peers: dict[str, Peer]
    doomed: Sequence[str]  # the Peers to delete


async def check(cluster: Cluster, leaving: str, namespace: str | None) -> Departure:
    """Reads the cluster, and checks our rights there. It changes nothing."""
    identity, peers = await read_identity(cluster.client, namespace), await read_peers(cluster)
    name = identity.data.name if identity else ""
    doomed = [each for each in peers if leaving in (name, each)]
    if doomed:
        await require_rights(cluster, [Permission("clustermesh-sync.dev", "peers", ("delete",))])
    return Departure(cluster, name, peers, doomed)


async def carry_out(departure: Departure, progress: Progress) -> None:
    for name in departure.doomed:
        await delete_peer(departure.cluster, name)
        progress(departure.cluster.context, f"deleted the Peer {name}")


def lasting_peers(departure: Departure) -> Iterator[Finding]:
    """A warning for each Peer that stays trusted, or soon is again, although we delete it."""
    context = departure.cluster.context
    for name in departure.doomed:
        peer = departure.peers[name]
        if is_from_git(peer):
            message = f"Argo CD or Flux manages the Peer {name}, and may create it again"
            yield warning(context, "FromGit", message, "Remove it from the Git repository too.")
        if finalizers := peer.metadata.finalizers:
            message = f"the Peer {name} stays trusted while it has the finalizer {some(finalizers)}"
            fix = f"If it stays, remove that:\n  kubectl edit peer {name}"
            yield warning(context, "Finalizer", message, fix)


def not_reached(departures: Collection[Departure], leaving: str) -> list[str]:
    """The other members that the clusters know of, and that may still have the Peer."""
    known = {name for each in departures for name in each.peers}
    for each in departures:
        known.update(each.peers[leaving].status.peers if leaving in each.peers else ())
    return sorted(known - {leaving, *(each.name for each in departures)})
