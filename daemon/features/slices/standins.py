"""Makes stand-ins: in-memory Pods and Nodes that represent remote backends to the reconciler."""

from collections.abc import Sequence
from functools import cache, lru_cache

import msgspec

from clustermesh.formats.records import Backend, Port
from daemon.imports.steering.reserves import SteeredBackend
from daemon.local.slices import LocalBackend
from kube.reconciler import Node, Pod
from kube.types import Conditions, EndpointPort

_conditions = cache(Conditions)


class StandIns(msgspec.Struct, frozen=True, gc=False):
    """A pair's backends, and an in-memory stand-in Pod for each, in the same order."""

    backends: Sequence[Backend] = ()
    pods: Sequence[Pod] = ()

    def nodes(self, cluster: str) -> dict[str, Node]:
        zones = {backend.zone for backend in self.backends}
        return {node.name: node for node in (_node(cluster, zone) for zone in zones)}


def stand_ins(cluster: str, backends: Sequence[Backend], previous: StandIns) -> StandIns:
    """Makes a stand-in Pod for each backend, reusing those in `previous` for unchanged backends."""
    if backends is previous.backends:
        return previous
    known = dict(zip(map(id, previous.backends), previous.pods, strict=True))
    return StandIns(backends, [known.get(id(each)) or _pod(cluster, each) for each in backends])


def _pod(cluster: str, backend: Backend) -> Pod:
    steered = backend if isinstance(backend, SteeredBackend) else None
    source = steered.source if steered else backend
    local = source if isinstance(source, LocalBackend) else None
    return Pod(
        backend.address,
        _ports(backend.ports),
        _conditions(backend.ready, backend.serving, backend.terminating),
        _node(cluster, backend.zone).name,
        backend.hostname or None,
        backend.for_zones,
        (steered.reference if steered else None) or (local.target_ref if local else None),
        steered.original_hostname if steered else "",
        local.node_name if local else None,
    )


@lru_cache(maxsize=4096)
def _node(cluster: str, zone: str) -> Node:
    return Node(f"{cluster}/{zone}", zone or None)


@lru_cache(maxsize=256)
def _ports(ports: tuple[Port, ...]) -> tuple[EndpointPort, ...]:
    return tuple(
        EndpointPort(port.name, port.number, port.protocol, port.app_protocol or None)
        for port in ports
    )
