"""The metadata that every slice of a Service carries."""

from typing import Self

import msgspec
from msgspec.structs import replace

from kube.types import (
    HEADLESS_LABEL,
    MANAGED_BY_LABEL,
    SERVICE_NAME_LABEL,
    EndpointSlice,
    Object,
    ObjectMeta,
    OwnerReference,
    Service,
)

# kube-proxy measures its own delay from this, so an inherited value must not outlive a write.
TRIGGER_TIME_ANNOTATION = "endpoints.kubernetes.io/last-change-trigger-time"


class Options(msgspec.Struct, frozen=True):
    """`labels` join the Service's. Only the `annotations` named here are ours; None removes one."""

    manager: str
    max_endpoints: int = 100
    labels: dict[str, str] = {}
    annotations: dict[str, str | None] = {}


def is_owned(slice_: EndpointSlice, owner: Object) -> bool:
    """A slice of an earlier owner with the same name is the garbage collector's, not ours."""
    return any(each.uid == owner.metadata.uid for each in slice_.metadata.owner_references)


class Template(msgspec.Struct, frozen=True):
    namespace: str
    labels: dict[str, str]
    annotations: dict[str, str | None]
    owner: OwnerReference

    @classmethod
    def of(cls, service: Service, options: Options) -> Self:
        meta = service.metadata
        labels = meta.labels | options.labels
        labels[SERVICE_NAME_LABEL] = meta.name
        labels[MANAGED_BY_LABEL] = options.manager
        labels.pop(HEADLESS_LABEL, None)
        if service.spec.cluster_ip in ("", "None"):
            labels[HEADLESS_LABEL] = ""
        owner = OwnerReference("v1", "Service", meta.name, meta.uid, True, True)
        return cls(meta.namespace, labels, options.annotations, owner)

    def matches(self, meta: ObjectMeta) -> bool:
        return (
            meta.labels == self.labels
            and self.owner in meta.owner_references
            and all(meta.annotations.get(key) == value for key, value in self.annotations.items())
        )

    def stamp(self, meta: ObjectMeta | None = None) -> ObjectMeta:
        """Metadata for a new slice, or `meta` put right."""
        meta = meta or ObjectMeta(namespace=self.namespace)
        annotations = {**meta.annotations, TRIGGER_TIME_ANNOTATION: None, **self.annotations}
        owners = meta.owner_references if self.owner in meta.owner_references else (self.owner,)
        return replace(
            meta,
            labels=self.labels,
            annotations={key: value for key, value in annotations.items() if value is not None},
            owner_references=owners,
        )
