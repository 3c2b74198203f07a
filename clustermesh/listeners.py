"""Tells the rest of the process what has changed in the mesh."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import structlog

from clustermesh.records import Name

log = structlog.get_logger()


@dataclass
class Listeners:
    """Those who hear of changes. One that fails is logged, and the others still hear.

    `service` is told whether the change is live, as opposed to found by a listing or decoded late.
    `cluster` hears of anything that may bear on all of a cluster's services, and `directory`
    that the config directory may prove more clusters absent than before.
    """

    service: list[Callable[[str, Name, bool], None]] = field(default_factory=list)
    cluster: list[Callable[[str], None]] = field(default_factory=list)
    directory: list[Callable[[], None]] = field(default_factory=list)

    def service_changed(self, cluster: str, service: Name, live: bool) -> None:
        _tell(self.service, cluster, service, live)

    def cluster_changed(self, cluster: str) -> None:
        _tell(self.cluster, cluster)

    def directory_changed(self) -> None:
        _tell(self.directory)


def _tell(listeners: Iterable[Callable[..., None]], *news: object) -> None:
    for listener in tuple(listeners):
        try:
            listener(*news)
        except Exception:
            log.exception("a listener failed", listener=repr(listener), news=repr(news))
