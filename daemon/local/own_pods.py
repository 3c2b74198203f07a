"""This cluster's daemon, exporter and DNS Pods, which answer probes.

They are read from the slices of the chart's headless Services, so that no right to list Pods is
needed.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from clustermesh.formats.member import MAX_PROBE_ADDRESSES
from daemon.runtime.caches import Caches
from kube.listeners import Listeners
from kube.types import ENDPOINT_SLICES, EndpointSlice

PROBE_PORT = 9892
PROBES_LABEL = "clustermesh-sync.dev/probes"


class OwnPod(NamedTuple):
    address: str
    node: str
    component: str  # the name of its Deployment
    healthy: bool  # it is ready, and is not being deleted


class OwnPods:
    """The Pods that have an address. `listeners` are called when they may have changed."""

    def __init__(self, caches: Caches, namespace: str) -> None:
        self.listeners: Listeners[[]] = Listeners()
        self._cache = caches.get(ENDPOINT_SLICES, PROBES_LABEL, namespace=namespace, required=True)
        self._cache.handlers.append(lambda _old, _new, _origin: self.listeners.notify())

    @property
    def current(self) -> list[OwnPod]:
        return pods_in(self._cache.objects.values())


def pods_in(slices: Iterable[EndpointSlice]) -> list[OwnPod]:
    pods = {}
    for endpoint in (each for slice_ in slices for each in slice_.endpoints):
        name, conditions = endpoint.target_ref and endpoint.target_ref.name, endpoint.conditions
        # The Services publish Pods that are not ready, so `ready` is always true.
        healthy = conditions.serving is not False and not conditions.terminating
        for address in endpoint.addresses[:1]:
            component = (name or "").rsplit("-", 2)[0]
            pods[address] = OwnPod(address, endpoint.node_name or "", component, healthy)
    return sorted(pods.values())


def spread(pods: Iterable[OwnPod]) -> tuple[str, ...]:
    """As many addresses as a member record holds, on as many components and nodes as possible.

    Healthy Pods come first. The others follow, since even a starting Pod's address answers.
    """
    left, chosen = list(pods), list[str]()
    components, nodes = Counter[str](), Counter[str]()
    while left and len(chosen) < MAX_PROBE_ADDRESSES:
        pod = min(left, key=lambda p: (not p.healthy, components[p.component], nodes[p.node]))
        left.remove(pod)
        chosen.append(pod.address)
        components[pod.component] += 1
        nodes[pod.node] += 1
    return tuple(chosen)


def neighbours(pods: Iterable[OwnPod], own_address: str) -> tuple[str, ...]:
    """The addresses that show whether the Pod at `own_address` can reach any other.

    They are those of healthy Pods on other nodes, or else all.
    """
    pods = list(pods)
    here = {pod.node for pod in pods if pod.address == own_address}
    elsewhere = [pod for pod in pods if pod.healthy and pod.node not in here]
    return spread(elsewhere or [pod for pod in pods if pod.address != own_address] or pods)
