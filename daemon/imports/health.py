"""What is known of each cluster apart from its records: its Pod network, and its own drain."""

from enum import StrEnum
from typing import NamedTuple

from kube.listeners import Listeners


class Reach(StrEnum):
    """The verdict of the probes on a peer's Pod network. Only UNREACHABLE moves traffic."""

    NOT_PROBED = "not probed"
    NEVER_ANSWERED = "never answered"
    REACHABLE = "reachable"
    UNREACHABLE = "unreachable"


class PodNetwork(NamedTuple):
    """How this cluster reaches one peer's Pods."""

    reach: Reach = Reach.NOT_PROBED
    cause: str = ""  # why it is not REACHABLE; empty while its first verdict is awaited
    fix: str = ""
    since: float | None = None  # when `reach` last changed, in Unix time
    round_trip: float | None = None  # of the last probe that was answered, in seconds


WITHOUT_PROBES = PodNetwork(cause="probes are turned off in this cluster")


class ClusterHealth:
    """The verdicts on the peers' Pod networks, and the drains that clusters declare themselves.

    `listeners` are called with a cluster whose `reach` or drain has changed, and
    `network_listeners` with a peer whose `reach`, cause or fix has.
    """

    def __init__(self) -> None:
        self.listeners: Listeners[str] = Listeners(peer_of=lambda cluster: cluster)
        self.default = PodNetwork()  # of a peer for which the probes have stored nothing
        self.network_listeners: Listeners[str] = Listeners(peer_of=lambda cluster: cluster)
        self._pod_networks: dict[str, PodNetwork] = {}
        self._drains: dict[str, str] = {}

    def pod_network(self, cluster: str) -> PodNetwork:
        return self._pod_networks.get(cluster, self.default)

    def declared_drain(self, cluster: str) -> str | None:
        """The reason for which a peer, or this cluster, has drained itself. None if it has not."""
        return self._drains.get(cluster)

    def set_pod_network(self, cluster: str, network: PodNetwork | None) -> None:
        """Stores the latest result of the probes. None forgets the peer."""
        before = self.pod_network(cluster)
        if network is None:
            self._pod_networks.pop(cluster, None)
        else:
            self._pod_networks[cluster] = network
        now = self.pod_network(cluster)
        if now.reach is not before.reach:
            self.listeners.notify(cluster)
        if (now.reach, now.cause, now.fix) != (before.reach, before.cause, before.fix):
            self.network_listeners.notify(cluster)

    def set_declared_drain(self, cluster: str, reason: str | None) -> None:
        if reason == self.declared_drain(cluster):
            return
        if reason is None:
            del self._drains[cluster]
        else:
            self._drains[cluster] = reason
        self.listeners.notify(cluster)
