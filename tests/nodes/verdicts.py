"""What a cluster's daemon has concluded about its peers' Pod networks."""

import json
from contextlib import asynccontextmanager

from lab.nodes.cluster import NAMESPACE
from lab.waiting import together
from tests.nodes import chart
from tests.support.waits import eventually

_METRIC = "clustermesh_sync_remote_cluster_pod_network"


async def peers_that_are(cluster, verdict):
    """The peers of which the leader's metric gives that verdict."""
    leader = await chart.leader(cluster, "sync")
    return {
        sample.labels["target_cluster"]
        for sample in await chart.samples(cluster, leader, _METRIC)
        if sample.value and sample.labels["verdict"] == verdict
    }


async def stored(cluster):
    """Each peer's verdict, and when it last changed. Unlike a metric, this outlives a Pod."""
    return {
        peer: (entry["verdict"], entry.get("since"))
        for each in await cluster.api.items("v1", "ConfigMap", NAMESPACE)
        if chart.name_of(each) == "clustermesh-sync-probes"
        for peer, text in each.get("data", {}).items()
        for entry in [json.loads(text)]
    }


@asynccontextmanager
async def unchanged(*clusters):
    """Fails if any verdict changes in these clusters during the block, however briefly."""
    before = {cluster.name: await stored(cluster) for cluster in clusters}
    yield
    assert {cluster.name: await stored(cluster) for cluster in clusters} == before


async def all_reachable(mesh):
    """Waits until each cluster reads all the others, and their Pods answer its probes."""

    async def check(cluster):
        others = set(mesh.clusters) - {cluster.name}
        await eventually(lambda: chart.ready_peers(cluster), len(others), period=0.5)
        await eventually(lambda: peers_that_are(cluster, "reachable"), others, period=0.5)

    await together(*map(check, mesh.clusters.values()))


def table_of_join(printed):
    """The rows of the table with which `join` ends, by cluster."""
    rows = printed.rpartition("PODS OF")[2].partition("\n\n")[0].splitlines()[1:]
    return {name: cells for name, *cells in map(str.split, rows)}
