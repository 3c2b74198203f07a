"""The ServiceSyncStatus kind. A count is None only if someone has removed it by hand."""

from kube.types import Condition, Model, Object, Resource


class Tally(Model, frozen=True):
    reason: str
    count: int
    example: str = ""


class ClusterStatus(Model, frozen=True):
    name: str
    state: str = ""
    cached: bool = False
    synced: bool | None = None
    reason: str = ""
    message: str = ""
    ready_endpoints: int | None = None
    total_endpoints: int | None = None
    slices: int | None = None
    pods_unreachable: bool = False
    share_asked: int | None = None
    share_reached: int | None = None
    drops: tuple[Tally, ...] = ()
    warnings: tuple[Tally, ...] = ()


class Status(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()
    endpoints: str = ""
    ready_endpoints: int | None = None
    total_endpoints: int | None = None
    synced_clusters: str = ""
    dropped: int | None = None
    clusters: tuple[ClusterStatus, ...] = ()


class ServiceSyncStatus(Object, frozen=True):
    api_version: str
    kind: str
    status: Status = Status()


STATUSES = Resource("clustermesh-sync.dev/v1alpha1", "servicesyncstatuses", ServiceSyncStatus)
