"""Reads, from the Peers' status, whose Pods reach whose."""

import asyncio
from collections.abc import Mapping, Sequence

from daemon.admin.mesh.clusters import Cluster, in_each
from daemon.admin.mesh.peers import read_peers
from daemon.imports.health import Reach
from daemon.imports.reasons.pod_network import PROBES_OFF, reported_pod_network
from daemon.local.mesh.peer import OWN_ENTRY, Peer

_POLL_PERIOD = 0.5
# A probe a second gives a first verdict well within this time.
_PATIENCE = 6.0


async def read_verdicts(
    clusters: Sequence[Cluster], patience: float = _PATIENCE
) -> list[dict[str, Peer]]:
    """Each cluster's Peers of other clusters, once all their Pods answer or `patience` has passed.

    Raises MeshError.
    """
    clock = asyncio.get_running_loop().time
    deadline = clock() + patience
    while True:
        listed = await in_each((each, read_peers(each)) for each in clusters)
        found = [_others(peers) for peers in listed]
        if clock() >= deadline or all(is_settled(p) for each in found for p in each.values()):
            return found
        await asyncio.sleep(_POLL_PERIOD)


def is_settled(peer: Peer) -> bool:
    """Whether waiting cannot improve the verdict. A new Pod may miss its first probes."""
    found = reported_pod_network(peer)
    return found is None or found.reason == PROBES_OFF or peer.status.pods == Reach.REACHABLE


def _others(peers: Mapping[str, Peer]) -> dict[str, Peer]:
    return {name: peer for name, peer in peers.items() if peer.status.state != OWN_ENTRY}
