"""The metadata that every slice of a Service carries."""

from typing import Self

import msgspec

from kube.ownership import with_ours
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
    """How to write slices: the managed-by value, the size limit and extra metadata.

    `labels` are added to the Service's own. A label or annotation whose value is None is removed.
    """

    manager: str
    max_endpoints: int = 100
    labels: dict[str, str | None] = {}
    annotations: dict[str, str | None] = {}


def is_owned(slice_: EndpointSlice, owner: Object) -> bool:
    """Whether `owner` owns the slice, by UID: an earlier object of that name does not count."""
    return any(each.uid == owner.metadata.uid for each in slice_.metadata.owner_references)


class Template(msgspec.Struct, frozen=True):
    """The part of a slice's metadata that we own. A value of None means that the key is absent."""

    namespace: str
    labels: dict[str, str | None]
    annotations: dict[str, str | None]
    owner: OwnerReference

    @classmethod
    def of(cls, service: Service, options: Options) -> Self:
        meta = service.metadata
        labels = {
            **meta.labels,
            SERVICE_NAME_LABEL: meta.name,
            **options.labels,
            MANAGED_BY_LABEL: options.manager,
            HEADLESS_LABEL: "" if service.spec.cluster_ip in ("", "None") else None,
        }
        owner = OwnerReference("v1", "Service", meta.name, meta.uid, True, True)
        return cls(meta.namespace, labels, options.annotations, owner)

    def matches(self, meta: ObjectMeta) -> bool:
        """Whether `meta` has all of our values, and no label of ours that is no longer wanted."""
        return (
            self.owner in meta.owner_references
            and all(meta.labels.get(key) == value for key, value in self.labels.items())
            and meta.managed_fields.labels.isdisjoint(meta.labels.keys() - self.labels.keys())
            and all(meta.annotations.get(key) == value for key, value in self.annotations.items())
        )

    def stamp(self, meta: ObjectMeta | None = None) -> ObjectMeta:
        """Returns `meta`, or new metadata, with our owner, labels and annotations set."""
        meta = meta or ObjectMeta(namespace=self.namespace)
        annotations = {**meta.annotations, TRIGGER_TIME_ANNOTATION: None, **self.annotations}
        return with_ours(meta, self.owner, self.labels, annotations)
