"""Which objects are ours, and which labels and annotations an export may set on them."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from daemon.features.mcs.copies import written_keys
from daemon.imports.rules import PARSERS
from daemon.local import annotations
from daemon.local.export_status import PIN
from kube.cache.store import Name
from kube.mcs import DERIVED_SERVICE_ANNOTATION, IMPORT_NAME_LABEL, ServiceImport
from kube.types import HEADLESS_LABEL, SERVICE_NAME_LABEL, Object, Service

MARK = {annotations.MANAGED: "true"}

# An export may set these steering annotations. A value set in the importing cluster wins.
_STEERING = frozenset((*PARSERS, annotations.AFFINITY))
_ALWAYS_ALLOWED = _STEERING | {
    PIN,
    annotations.ALIASES[annotations.AFFINITY],
    "service.kubernetes.io/topology-mode",
    "service.kubernetes.io/topology-aware-hints",
}
_RESERVED = (
    # Keys that belong to clustermesh-sync, Cilium or the Multi-Cluster Services standard.
    "clustermesh-sync.dev/",
    "clustermesh.cilium.io/",
    "multicluster.kubernetes.io/",
    "service.cilium.io/local-endpointslice",
    *(annotations.GLOBAL, annotations.ALIASES[annotations.GLOBAL]),
    *(annotations.SHARED, annotations.ALIASES[annotations.SHARED]),
    # These tell kube-proxy and Kubernetes' controllers who manages a Service or a slice.
    "endpointslice.kubernetes.io/",
    "service.kubernetes.io/service-proxy-name",
    *(SERVICE_NAME_LABEL, HEADLESS_LABEL),
    # A deployment tool would treat the object as its own, and might prune it.
    "app.kubernetes.io/managed-by",
    "app.kubernetes.io/instance",  # Argo CD's mark before 3.0
    "addonmanager.kubernetes.io/",
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/",
    "config.k8s.io/",
    "configmanagement.gke.io/",
    "configsync.gke.io/",
    "helm.toolkit.fluxcd.io/",
    "kapp.k14s.io/",
    "kubectl.kubernetes.io/",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
)


def permitted(exported: Mapping[str, str]) -> dict[str, str]:
    """An export's labels or annotations, without the keys that only this cluster may set."""
    return {
        key: value
        for key, value in exported.items()
        if key in _STEERING or key == PIN or not key.lower().startswith(_RESERVED)
    }


class AllowList(NamedTuple):
    """The exported labels and annotations that may reach a Service, its slices and Consul.

    The list is needed because other controllers act on a Service's metadata. For example, one may
    publish a DNS name for it.
    """

    patterns: Sequence[str] = ()  # in lower case, where `*` matches anything

    def labels(self, exported: Mapping[str, str]) -> dict[str, str]:
        return {key: value for key, value in permitted(exported).items() if self._has(key)}

    def annotations(self, exported: Mapping[str, str]) -> dict[str, str]:
        entries = permitted(exported).items()
        return {key: value for key, value in entries if key in _ALWAYS_ALLOWED or self._has(key)}

    def _has(self, key: str) -> bool:
        return any(fnmatchcase(key.lower(), pattern) for pattern in self.patterns)


def local_steering(obj: Object | None) -> dict[str, str]:
    """The steering annotations that someone in this cluster has set on the object."""
    if obj is None:
        return {}
    meta = obj.metadata
    keys = (_STEERING & meta.annotations.keys()) - written_keys(meta).annotations
    return {key: meta.annotations[key] for key in keys}


def is_marked(obj: Object) -> bool:
    """Whether the object has the annotation that marks it as written by us."""
    return MARK.items() <= obj.metadata.annotations.items()


def may_adopt_import(imported: ServiceImport) -> bool:
    """Whether the import is ours or Cilium's, and not that of another MCS implementation."""
    keys = (*MARK, DERIVED_SERVICE_ANNOTATION, annotations.IP_FAMILIES)
    return not imported.metadata.annotations.keys().isdisjoint(keys)


def may_adopt_service(service: Service, name: Name) -> bool:
    """Whether a Service that has one of the import's `service_names` was made for that import."""
    return is_marked(service) or service.metadata.labels.get(IMPORT_NAME_LABEL) == name[1]
