"""Tells the rest of the process what has changed in the mesh."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import structlog

from clustermesh.formats.records import Name

log = structlog.get_logger()


@dataclass
class Listeners:
    """Callbacks for changes in the mesh. One that raises is logged, and the others still run.

    - `service(cluster, name, urgent)`: one service's records have changed.
    - `cluster(cluster)`: something has changed that may affect all of that cluster's services.
    - `member(cluster)`: that cluster's member record has changed.
    - `peer_list()`: `Mesh.is_removed` may now be true for more clusters.

    `urgent` is true when the change has just come from the etcd watch, so traffic may be waiting
    for it. It is false for bulk work: a listing, or a record that is decoded because it has become
    wanted. Urgent changes should be handled first.
    """

    service: list[Callable[[str, Name, bool], None]] = field(default_factory=list)
    cluster: list[Callable[[str], None]] = field(default_factory=list)
    peer_list: list[Callable[[], None]] = field(default_factory=list)
    member: list[Callable[[str], None]] = field(default_factory=list)

    def service_changed(self, cluster: str, service: Name, urgent: bool) -> None:
        _notify(self.service, cluster, service, urgent)

    def cluster_changed(self, cluster: str) -> None:
        _notify(self.cluster, cluster)

    def member_changed(self, cluster: str) -> None:
        _notify(self.member, cluster)

    def peer_list_changed(self) -> None:
        _notify(self.peer_list)


def _notify(listeners: Iterable[Callable[..., None]], *arguments: object) -> None:
    for listener in tuple(listeners):
        try:
            listener(*arguments)
        except Exception:
            log.exception("a listener failed", listener=repr(listener), arguments=repr(arguments))
