"""Turns backends into Consul instances, and plans the writes to Consul. It does no I/O."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from clustermesh.formats.records import Backend, Port
from daemon.features.consul.entries import (
    MOST_META_PAIRS,
    SOURCE,
    SOURCE_KEY,
    Instance,
    InstanceId,
    Registration,
    Weights,
)
from daemon.features.consul.settings import ConsulSettings
from daemon.imports.pairs import Pair
from daemon.imports.steering.reserves import SteeredBackend

# Consul takes 64 meta pairs, with values of 512 bytes.
_MOST_PORTS = 50
_LONGEST_ZONE = 128
_CONSUL_PROTOCOLS = {"kubernetes.io/h2c": "http2"}

Instances = Mapping[InstanceId, Instance]


class Source(NamedTuple):
    """One cluster's backends for a Service.

    If the list is not `complete`, an address that it lacks may still exist. Such an address is
    removed only if `forbidden` returns it.
    """

    backends: Sequence[Backend] = ()
    complete: bool = True
    forbidden: Callable[[Collection[str]], Collection[str]] = lambda _: ()


class InstanceChange(NamedTuple):
    """A write of one instance. `old` is None for a registration, and `new` for a removal."""

    id: InstanceId
    old: Instance | None
    new: Instance | None


class PortChoice:
    """Chooses the port to register for a Service.

    Ports are counted for each cluster, so a change in one cluster recounts only its backends.
    """

    def __init__(self) -> None:
        self.chosen: Port | int | None = None
        self._by_pair: dict[Pair, Counter[tuple[Port, ...]]] = {}
        self._total: Counter[tuple[Port, ...]] = Counter()

    def update(self, requested: int | str, sources: Mapping[Pair, Source]) -> bool:
        """Recounts these clusters' backends, and returns whether the chosen port has changed."""
        for pair, source in sources.items():
            self._total -= self._by_pair.get(pair, Counter())
            self._by_pair[pair] = Counter(backend.ports for backend in source.backends)
            self._total += self._by_pair[pair]
        before, self.chosen = self.chosen, choose_port(requested, self._total)
        return self.chosen != before


def choose_port(requested: int | str, port_sets: Counter[tuple[Port, ...]]) -> Port | int | None:
    """Chooses the requested port, or else the one that most backends serve; None if no ports.

    Ports count by name, since one name may have several numbers during a roll-out. A tie goes to
    the lowest number, then to the first name.
    """
    if isinstance(requested, int):
        return requested
    served: Counter[Port] = Counter()
    named: Counter[str] = Counter()
    for ports, count in port_sets.items():
        for port in ports:
            served[port] += count
            named[port.name] += count
    asked = [port for port in served if requested and port.name == requested]
    return min(
        asked or served,
        key=lambda port: (-named[port.name], -served[port], port.number, port),
        default=None,
    )


def instances_for(
    publisher: str, pair: Pair, settings: ConsulSettings, port: Port | int | None, source: Source
) -> dict[InstanceId, Instance]:
    """Builds an instance for each backend, which is passing if it is ready and has the port."""
    tags = tuple(dict.fromkeys((pair.cluster, *settings.tags)))
    weights = Weights(passing=settings.weight)
    instances = {}
    for backend in source.backends:
        id_ = InstanceId(publisher, *pair.name, settings.name, backend.address)
        own = _backend_port(backend, port)
        meta = _meta(publisher, pair, backend.ports, backend.zone, own, settings.meta)
        number = own.number if own else 0
        registration = Registration(
            str(id_), settings.name, backend.address, number, tags, meta, weights
        )
        fault = _why_unready(backend) or (
            "does not serve the service's port" if port and not own else ""
        )
        instances[id_] = Instance(
            registration, "critical" if fault else "passing", fault or "ready"
        )
    return instances


def changes(existing: Instances, wanted: Instances, source: Source) -> list[InstanceChange]:
    """The writes that turn `existing` into `wanted`, with passing instances first.

    If the source is incomplete, an instance is removed only if its address is forbidden, or is
    wanted under another ID.
    """
    writes = [
        InstanceChange(id_, existing.get(id_), new)
        for id_, new in wanted.items()
        if existing.get(id_) != new
    ]
    surplus = [id_ for id_ in existing if id_ not in wanted]
    if surplus and not source.complete:
        forbidden = source.forbidden({id_.address for id_ in surplus})
        accounted_for = {id_.address for id_ in wanted}.union(forbidden)
        surplus = [id_ for id_ in surplus if id_.address in accounted_for]
    writes.sort(key=lambda change: change.new is None or change.new.status != "passing")
    return writes + [InstanceChange(id_, existing[id_], None) for id_ in surplus]


def _backend_port(backend: Backend, port: Port | int | None) -> Port | None:
    if port is None:
        return None
    if isinstance(port, int):
        return next((each for each in backend.ports if each.number == port), Port("", port))
    # Another cluster may call the same port something else.
    by_name = (each for each in backend.ports if each.name == port.name)
    same = port.number, port.protocol
    by_number = (each for each in backend.ports if (each.number, each.protocol) == same)
    return next(by_name, None) or next(by_number, None)


def _why_unready(backend: Backend) -> str:
    if isinstance(backend, SteeredBackend) and backend.source.ready and not backend.ready:
        return f"in reserve: {backend.why}"
    return "" if backend.ready else "terminating" if backend.terminating else "not ready"


@lru_cache(maxsize=1024)
def _meta(
    publisher: str,
    pair: Pair,
    ports: tuple[Port, ...],
    zone: str,
    own: Port | None,
    custom: tuple[tuple[str, str], ...],
) -> dict[str, str]:
    protocol = own.app_protocol if own else ""
    meta = {
        SOURCE_KEY: SOURCE,
        "external-k8s-ns": pair.namespace,
        "external-k8s-service": pair.service,
        "publisher": publisher,
        "cluster": pair.cluster,
        "zone": zone[:_LONGEST_ZONE],
        "protocol": _CONSUL_PROTOCOLS.get(protocol, protocol),
    }
    meta = {key: value for key, value in meta.items() if value} | dict(custom)
    for port in ports[:_MOST_PORTS]:
        if len(meta) < MOST_META_PAIRS:
            meta.setdefault(f"port-{port.name}" if port.name else "port", str(port.number))
    return meta
