"""The Kubernetes objects that we use, cut down to the fields that we use."""

import sys
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

SERVICE_NAME_LABEL = "kubernetes.io/service-name"
MANAGED_BY_LABEL = "endpointslice.kubernetes.io/managed-by"
HEADLESS_LABEL = "service.kubernetes.io/headless"
# Our user agent. The apiserver uses it as our manager name in managedFields.
FIELD_MANAGER = "clustermesh-sync"
_CILIUM_MANAGER = "cilium-operator"  # followed by its cloud, as in cilium-operator-generic


class Model(msgspec.Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    """The base of all API structs. They form no cycles, so the garbage collector skips them."""


class OwnerReference(Model, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = False


class WrittenKeys:
    """The label and annotation keys that we wrote, according to managedFields.

    Keys written by the controller from which we adopted the object count as ours. Keys that an
    admission webhook added belong to no manager.
    """

    __slots__ = ("annotations", "labels")

    def __init__(self, labels: frozenset[str], annotations: frozenset[str]) -> None:
        self.labels = labels
        self.annotations = annotations

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WrittenKeys) and (
            (self.labels, self.annotations) == (other.labels, other.annotations)
        )

    def __hash__(self) -> int:
        return hash((self.labels, self.annotations))

    @classmethod
    def of(cls, managed_fields: list[dict[str, Any]] | None) -> "WrittenKeys":
        labels: list[str] = []
        annotations: list[str] = []
        for entry in managed_fields or ():
            fields = entry.get("fieldsV1", {}).get("f:metadata", {})
            own_labels = fields.get("f:labels", ())
            manager = entry.get("manager", "")
            adopted = manager.startswith(_CILIUM_MANAGER) or f"f:{MANAGED_BY_LABEL}" in own_labels
            if manager == FIELD_MANAGER or adopted:
                labels += own_labels
                annotations += fields.get("f:annotations", ())
        return _written_keys(tuple(labels), tuple(annotations))


@lru_cache(maxsize=1024)  # so that thousands of objects share one
def _written_keys(*fields: tuple[str, ...]) -> WrittenKeys:
    return WrittenKeys(*(frozenset(key.removeprefix("f:") for key in keys) for keys in fields))


class ObjectMeta(Model, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()
    deletion_timestamp: str | None = None
    generate_name: str = ""
    managed_fields: WrittenKeys = WrittenKeys.of(None)


class Object(Model, frozen=True):
    metadata: ObjectMeta


T = TypeVar("T", bound=Object)


class ObjectReference(Model, frozen=True):
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    field_path: str = ""


class Namespace(Object, frozen=True):
    pass


class _Absent(str):
    """An empty string that is left out of the JSON, whereas an ordinary "" is written."""


_ABSENT: str = _Absent()


class Condition(Model, frozen=True):
    """A status condition. Current CRDs require its string fields even if they are empty."""

    type: str
    status: str = _ABSENT
    reason: str = _ABSENT
    message: str = _ABSENT
    last_transition_time: str = _ABSENT
    observed_generation: int = 0


class ServicePort(Model, frozen=True):
    port: int
    name: str = ""
    protocol: str = "TCP"
    target_port: int | str = 0
    app_protocol: str | None = None


class ClientIpConfig(Model, frozen=True):
    timeout_seconds: int | None = None


class SessionAffinityConfig(Model, frozen=True):
    client_ip: ClientIpConfig | None = msgspec.field(default=None, name="clientIP")


class ServiceSpec(Model, frozen=True):
    type: str = "ClusterIP"
    cluster_ip: str = msgspec.field(default="", name="clusterIP")
    cluster_ips: tuple[str, ...] = msgspec.field(default=(), name="clusterIPs")
    ip_families: tuple[str, ...] = ()
    ports: tuple[ServicePort, ...] = ()
    selector: dict[str, str] | None = None
    traffic_distribution: str = ""
    ip_family_policy: str = ""
    internal_traffic_policy: str = "Cluster"
    session_affinity: str = "None"
    session_affinity_config: SessionAffinityConfig | None = None
    publish_not_ready_addresses: bool = False

    def __post_init__(self) -> None:
        # Thousands of cached Services repeat a few words, and need only one copy of each.
        for field in ("type", "ip_family_policy", "internal_traffic_policy", "session_affinity"):
            msgspec.structs.force_setattr(self, field, sys.intern(getattr(self, field)))


class Service(Object, frozen=True):
    spec: ServiceSpec = ServiceSpec()


def cluster_ips(service: Service | None) -> tuple[str, ...]:
    """The Service's cluster IPs. A headless Service has none."""
    return service.spec.cluster_ips if service and service.spec.cluster_ip != "None" else ()


class Conditions(Model, frozen=True):
    ready: bool | None = None
    serving: bool | None = None
    terminating: bool | None = None


class Hint(Model, frozen=True):
    name: str


class Hints(Model, frozen=True):
    for_zones: tuple[Hint, ...] = ()
    for_nodes: tuple[Hint, ...] = ()


class Endpoint(Model, frozen=True):
    addresses: tuple[str, ...]
    conditions: Conditions = Conditions()
    hostname: str | None = None
    zone: str | None = None
    hints: Hints | None = None
    node_name: str | None = None
    target_ref: ObjectReference | None = None


class EndpointPort(Model, frozen=True, cache_hash=True):
    name: str | None = None
    port: int | None = None
    protocol: str | None = None
    app_protocol: str | None = None


# The apiserver sends null for an empty list. `__post_init__` makes it (), so mypy sees no None.
if TYPE_CHECKING:
    _Endpoints = tuple[Endpoint, ...]
    _Ports = tuple[EndpointPort, ...]
else:
    _Endpoints = tuple[Endpoint, ...] | None
    _Ports = tuple[EndpointPort, ...] | None


class EndpointSlice(Object, frozen=True):
    address_type: str
    endpoints: _Endpoints = ()
    ports: _Ports = ()

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "endpoints", self.endpoints or ())
        msgspec.structs.force_setattr(self, "ports", self.ports or ())


class LeaseSpec(Model, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0
    preferred_holder: str | None = None
    strategy: str | None = None


class Lease(Object, frozen=True):
    spec: LeaseSpec = LeaseSpec()


class EnvVar(Model, frozen=True):
    name: str
    value: str = ""


class Container(Model, frozen=True):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[EnvVar, ...] = ()


class PodSpec(Model, frozen=True):
    service_account_name: str = "default"
    containers: tuple[Container, ...] = ()


class PodTemplate(Model, frozen=True):
    spec: PodSpec = PodSpec()


class WorkloadSpec(Model, frozen=True):
    template: PodTemplate = PodTemplate()


class Workload(Object, frozen=True):
    """A Deployment or a DaemonSet, of which we read only the Pod template."""

    spec: WorkloadSpec = WorkloadSpec()


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()


class ServiceCidrSpec(Model, frozen=True):
    cidrs: tuple[str, ...] = ()


class ServiceCidr(Object, frozen=True):
    spec: ServiceCidrSpec = ServiceCidrSpec()


class ParentReference(Model, frozen=True):
    group: str = ""
    resource: str = ""
    namespace: str = ""
    name: str = ""


class IpAddressSpec(Model, frozen=True):
    parent_ref: ParentReference = ParentReference()


class IpAddress(Object, frozen=True):
    spec: IpAddressSpec = IpAddressSpec()


class Resource(msgspec.Struct, Generic[T], frozen=True):
    """Where a kind is served, and the struct that it decodes to.

    `older` lists group versions with the same fields, for a cluster that lacks `group_version`. For
    such a resource the client adds `apiVersion` and `kind` to each object that it sends.
    """

    group_version: str
    plural: str
    model: type[T]
    kind: str = ""
    older: tuple[str, ...] = ()


SERVICES = Resource("v1", "services", Service)
PODS = Resource("v1", "pods", Pod)
NAMESPACES = Resource("v1", "namespaces", Namespace)
ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "endpointslices", EndpointSlice)
LEASES = Resource("coordination.k8s.io/v1", "leases", Lease)
SERVICE_CIDRS = Resource("networking.k8s.io/v1", "servicecidrs", ServiceCidr)
IP_ADDRESSES = Resource("networking.k8s.io/v1", "ipaddresses", IpAddress)
