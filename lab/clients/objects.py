"""Builds Kubernetes objects as dicts, from a few arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

from lab.clients.api import Json

GLOBAL = "service.cilium.io/global"
SYNC_SLICES = "service.cilium.io/global-sync-endpoint-slices"
ZONE = "topology.kubernetes.io/zone"


def namespace(name: str, **metadata: Any) -> Json:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, **metadata}}


def global_service(
    namespace: str,
    name: str,
    *,
    headless: bool = True,
    families: Sequence[str] = ("IPv4",),
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str | None] | None = None,
    **spec: Any,
) -> Json:
    """Builds a global Service that imports slices.

    An annotation set to None is left out. `spec` overrides fields of the Service's spec.
    """
    # Only a headless Service imports slices without being asked.
    wanted = {GLOBAL: "true", SYNC_SLICES: None if headless else "true", **(annotations or {})}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "namespace": namespace,
            "name": name,
            "labels": dict(labels or {}),
            "annotations": {key: value for key, value in wanted.items() if value is not None},
        },
        "spec": {
            **({"clusterIP": "None"} if headless else {}),
            "ipFamilies": list(families),
            "ipFamilyPolicy": "SingleStack" if len(families) == 1 else "RequireDualStack",
            "ports": [{"name": "http", "port": 80, "targetPort": 8080}],
            **spec,
        },
    }


def node(name: str, zone: str = "", pod_cidr: str = "") -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {ZONE: zone} if zone else {}},
        "spec": {"podCIDR": pod_cidr, "podCIDRs": [pod_cidr]} if pod_cidr else {},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }


def pod(
    namespace: str,
    name: str,
    addresses: Sequence[str],
    *,
    labels: Mapping[str, str],
    node: str,
    ready: bool = True,
    **spec: Any,
) -> Json:
    """A Pod whose status says that it runs. `Api.apply` writes that status too."""
    container = {"name": "app", "image": "none"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": dict(labels)},
        "spec": {"nodeName": node, "containers": [container], **spec},
        "status": {
            "phase": "Running",
            "podIP": addresses[0],
            "podIPs": [{"ip": address} for address in addresses],
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": [{**container, "ready": ready, "state": {"running": {}}}],
        },
    }
