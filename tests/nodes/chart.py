"""Looking at the chart's running Pods."""

from prometheus_client.parser import text_string_to_metric_families

from lab.clients.api import collection
from lab.nodes.cluster import NAMESPACE
from lab.nodes.workloads import is_ready
from tests.support.waits import eventually

# By component.
DEPLOYMENTS = {"sync": "clustermesh-sync", "exporter": "clustermesh-sync-exporter"}
_LEADER_METRICS = {"sync": "clustermesh_sync_leader", "exporter": "clustermesh_sync_export_leader"}


def name_of(item):
    return item["metadata"]["name"]


async def replicas(cluster, component):
    """Its two Pods, once both are ready and no other is left."""

    async def settled():
        pods = await cluster.pods(NAMESPACE, f"app.kubernetes.io/component={component}")
        assert [is_ready(pod) for pod in pods] == [True, True]
        return pods

    return await eventually(settled, timeout=120, period=0.25)


async def samples(cluster, pod, name):
    """A metric's samples, asked for at the Pod's address as Prometheus would."""
    path = f"{collection('v1', 'Pod', NAMESPACE)}/{name_of(pod)}:9891/proxy/metrics"
    families = text_string_to_metric_families(
        (await cluster.api.client.request("GET", path)).decode()
    )
    return [sample for family in families for sample in family.samples if sample.name == name]


async def metric(cluster, pod, name, **labels):
    """The sum of its samples that have these labels."""
    found = await samples(cluster, pod, name)
    return sum(sample.value for sample in found if labels.items() <= sample.labels.items())


async def ready_peers(cluster, pod=None):
    """How many peers that Pod reads, or else the daemon's leader."""
    pod = pod or await leader(cluster, "sync")
    return await metric(cluster, pod, "clustermesh_sync_remote_cluster_state", state="ready")


async def leader(cluster, component):
    async def only_one():
        pods = await replicas(cluster, component)
        leaders = [pod for pod in pods if await metric(cluster, pod, _LEADER_METRICS[component])]
        assert len(leaders) == 1
        return leaders[0]

    return await eventually(only_one, period=0.25)


async def warnings_about_pods(cluster):
    return [
        f"{event['involvedObject']['name']}: {event['message']}"
        for event in await cluster.api.items("v1", "Event", NAMESPACE)
        if event["type"] == "Warning"
    ]
