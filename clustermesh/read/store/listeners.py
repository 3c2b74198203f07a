"""Tells the rest of the process what has changed in the mesh."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import structlog

from clustermesh.formats.records import Name

log = structlog.get_logger()


@dataclass
class Listeners:
    """Callbacks for changes in the mesh. One that raises is logged, and the others still run.

    `service` is told whether the change is live, as opposed to found by a listing or decoded late.
    `cluster` is called for anything that may affect all of a cluster's services, and `directory`
    when the config directory may prove more clusters absent than before.
    """

    service: list[Callable[[str, Name, bool], None]] = field(default_factory=list)
    cluster: list[Callable[[str], None]] = field(default_factory=list)
    peer_list: list[Callable[[], None]] = field(default_factory=list)

    def service_changed(self, cluster: str, service: Name, urgent: bool) -> None:
        _notify(self.service, cluster, service, urgent)

    def cluster_changed(self, cluster: str) -> None:
        _notify(self.cluster, cluster)

    def peer_list_changed(self) -> None:
        _notify(self.peer_list)


def _notify(listeners: Iterable[Callable[..., None]], *news: object) -> None:
    for listener in tuple(listeners):
        try:
            listener(*news)
        except Exception:
            log.exception("a listener failed", listener=repr(listener), news=repr(news))
