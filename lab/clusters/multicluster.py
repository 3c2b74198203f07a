"""The Multi-Cluster Services demo: west and north export `cart`, and east only imports it."""

from pathlib import Path

from kube.mcs import IMPORT_NAME_LABEL
from lab.clients import objects
from lab.clients.api import Api, Json
from lab.clients.slices import SLICES
from lab.clusters import demo

# Only a checkout has the chart, and so the CRDs.
DEFINITIONS = sorted(Path(__file__).parents[2].glob("helm/clustermesh-sync/files/mcs/*.yaml"))
API_VERSION = "multicluster.x-k8s.io/v1beta1"
ZONE = "clusterset.local"
EXPORTERS = ("west", "north")
NAME = f"{demo.EXPORTED}.{demo.NAMESPACE}.svc.{ZONE}"

RANGE_NAME = "clusterset"
RANGE: Json = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "ServiceCIDR",
    "metadata": {"name": RANGE_NAME},
    "spec": {"cidrs": ["10.112.0.0/16"]},
}
# With nodes: the address of the DNS server's Service, and the chart's values.
DNS_ADDRESS = "10.96.0.11"
VALUES: Json = {
    "mcs": {
        "enabled": True,
        "clustersetServiceCIDR": RANGE_NAME,
        "dns": {"enabled": True, "clusterIP": DNS_ADDRESS},
    }
}


async def export(api: Api, namespace: str, name: str, *, headless: bool = False) -> None:
    """Makes an ordinary Service for the Pods with `app: <name>`, and its ServiceExport."""
    service = objects.global_service(namespace, name, headless=headless, selector={"app": name})
    metadata = {"namespace": namespace, "name": name}
    await api.apply(service | {"metadata": metadata})
    await api.apply({"apiVersion": API_VERSION, "kind": "ServiceExport", "metadata": metadata})


async def import_slices(api: Api, namespace: str, name: str) -> list[Json]:
    """An import's slices from all exporting clusters, this one included."""
    return await api.items(*SLICES, namespace, f"{IMPORT_NAME_LABEL}={name}")


def forwarding_block(upstream: str, *, host: str = "", port: int = 53) -> str:
    """The part of a Corefile that forwards clusterset.local to `clustermesh-sync dns`."""
    return f"""\
{ZONE}:{port} {{
    {f"bind {host}" if host else ""}
    forward . {upstream} {{
        force_tcp
    }}
    loadbalance
}}
"""
