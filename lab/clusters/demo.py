"""The demo: three clusters, each with Nodes in two zones and Pods behind two global Services."""

from collections.abc import Iterable
from dataclasses import dataclass

from lab.clients import objects
from lab.clients.api import Api, Json

NAMESPACE = "shop"
# `db` is headless, so DNS answers with its endpoints. `web` has a cluster IP.
SERVICES = ("db", "web")
# This Service is not global. Only some clusters have it, and export it with a ServiceExport.
EXPORTED = "cart"
REPLICAS = 2
MAX_REPLICAS = 200
# The garbage collector and namespace controller make `kubectl delete` work as on any cluster.
CONTROLLERS = ("endpointslice-controller", "garbage-collector-controller", "namespace-controller")

_ZONES = ("a", "b")


@dataclass(frozen=True)
class Cluster:
    name: str
    id: int


CLUSTERS = {
    name: Cluster(name, number) for number, name in enumerate(("east", "west", "north"), start=1)
}


def peers_of(cluster: Cluster) -> list[Cluster]:
    return [other for other in CLUSTERS.values() if other != cluster]


def addresses(clusters: Iterable[Cluster], service: str, replicas: int = REPLICAS) -> list[str]:
    """The sorted addresses of the Service's Pods in these clusters."""
    return sorted(_address(cluster, service, n) for cluster in clusters for n in range(replicas))


async def deploy(api: Api, cluster: Cluster) -> None:
    """Creates the demo in one cluster. Doing so again changes nothing."""
    await api.apply(objects.namespace(NAMESPACE))
    for index, zone in enumerate(_ZONES):
        pod_cidr = f"10.{cluster.id}.{index}.0/24"
        await api.apply(objects.node(_node(cluster, index), f"{cluster.name}-{zone}", pod_cidr))
    for name in SERVICES:
        await api.apply(
            objects.global_service(NAMESPACE, name, headless=name == "db", selector={"app": name})
        )
        await scale(api, cluster, name, REPLICAS)


async def scale(api: Api, cluster: Cluster, service: str, replicas: int) -> None:
    """Creates or deletes Pod objects until the demo Service has `replicas` of them."""
    wanted = {_pod_name(cluster, service, n): n for n in range(replicas)}
    found = await api.items("v1", "Pod", NAMESPACE, f"app={service}")
    running = {pod["metadata"]["name"] for pod in found if pod["status"].get("podIP")}
    for name, n in wanted.items():
        if name not in running:
            await api.apply(_pod(cluster, service, n))
    for pod in found:
        if pod["metadata"]["name"] not in wanted:
            await api.delete(pod)


def _pod(cluster: Cluster, service: str, n: int) -> Json:
    name = _pod_name(cluster, service, n)
    own_name: Json = {"hostname": name, "subdomain": service} if service == "db" else {}
    return objects.pod(
        NAMESPACE,
        name,
        [_address(cluster, service, n)],
        labels={"app": service},
        node=_node(cluster, n),
        # With a grace period a deleted Pod would stay Terminating, since no kubelet runs.
        terminationGracePeriodSeconds=0,
        **own_name,
    )


def _pod_name(cluster: Cluster, service: str, n: int) -> str:
    return f"{service}-{cluster.name}-{n}"


def _node(cluster: Cluster, n: int) -> str:
    return f"{cluster.name}-node-{n % len(_ZONES)}"


def _address(cluster: Cluster, service: str, n: int) -> str:
    place, node = divmod(n, len(_ZONES))
    return f"10.{cluster.id}.{node}.{10 + 100 * (*SERVICES, EXPORTED).index(service) + place}"
