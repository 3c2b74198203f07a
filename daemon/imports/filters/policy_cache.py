"""Watches the PeerPolicy objects, and gives the policy that applies to each peer."""

import structlog

from daemon.imports.filters.policy import NO_POLICY, PEER_POLICIES, PeerPolicy, Policy, read_policy
from daemon.runtime.caches import Caches
from kube.cache.store import Origin
from kube.errors import ApiError
from kube.listeners import Listeners

# The reason of the condition PeerExists, for a policy that is named after the local cluster.
OWN_CLUSTER = "OwnCluster"

log = structlog.get_logger()


class PolicyCache:
    """Each peer's parsed policy.

    `listeners` are called with the peer whose policy has changed. None means all peers.
    """

    def __init__(self, caches: Caches) -> None:
        self.cache = caches.get(PEER_POLICIES, required=True, if_unavailable=_log_unavailable)
        self.listeners: Listeners[str | None] = Listeners(peer_of=lambda cluster: cluster or "")
        self.unreadable = ""  # why no policy can be read, although some may exist
        self._policies: dict[str, Policy] = {}
        self.cache.handlers.append(self._policy_changed)
        self.cache.unreadable_listeners.append(lambda name: self.listeners.notify(name[1]))
        self.cache.state_listeners.append(self._access_changed)

    def of(self, cluster: str) -> Policy:
        """The peer's policy. A peer that has none gets one that allows everything."""
        policy = self._policies.get(cluster, NO_POLICY)
        if malformed := self.cache.unreadable.get(("", cluster)):
            return policy._replace(unreadable=f"its PeerPolicy is malformed: {malformed.cause}")
        return policy._replace(unreadable=self.unreadable) if self.unreadable else policy

    def _policy_changed(self, old: PeerPolicy | None, new: PeerPolicy | None, _: Origin) -> None:
        changed = new or old
        assert changed is not None
        if old and new and _version(old) == _version(new):
            return
        cluster = changed.metadata.name
        last_good = self._policies.pop(cluster, NO_POLICY)
        if new:
            self._policies[cluster] = read_policy(new.spec, last_good)
        log.info("peer policy changed", cluster=cluster, mode=self.of(cluster).described)
        self.listeners.notify(cluster)

    def _access_changed(self) -> None:
        unreadable = "we may not list and watch peerpolicies" if self.cache.denied else ""
        if unreadable != self.unreadable:
            self.unreadable = unreadable
            if unreadable:
                fix = "upgrade the chart, or add that to the daemon's ClusterRole"
                log.error(f"adding no endpoint: {unreadable}", fix=fix)
            self.listeners.notify(None)


def _version(policy: PeerPolicy) -> tuple[str, int]:
    return policy.metadata.uid, policy.metadata.generation


def _log_unavailable(error: ApiError) -> None:
    log.info("peer policies need the PeerPolicy CRD, and permission to read it", error=str(error))
