"""Slices that nothing updates any more are neither exported nor published to Consul."""

from types import SimpleNamespace

import pytest

from lab.clients import objects
from tests.daemon.features.mirror.objects import BUILT_IN, endpoints, subset
from tests.support.consul_agent import Agent
from tests.support.exporting import SLICES, Source, endpoint_slice
from tests.support.scene import Scene
from tests.support.waits import eventually

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
async def cluster(tmp_path_factory):
    """Kubernetes' own slice controller, with no garbage collector to tidy up after it."""
    async with Scene(tmp_path_factory.mktemp("leftovers")) as scene:
        plane = await scene.control_plane(controllers=["endpointslice-controller"])
        source, agent = await Source.start(scene, plane), await Agent.within(scene)
        await plane.api.apply(objects.node("node"))
        await scene.daemon(
            f"--consul-address={agent.address}",
            kubeconfig=plane.kubeconfig,
            env={"CONSUL_HTTP_TOKEN": agent.token},
            ready=False,
        )
        await source.exporter("--format=both")
        yield SimpleNamespace(source=source, agent=agent, api=plane.api, ns=source.namespace.name)


async def published(cluster, name, addresses):
    """Waits until both formats and Consul have just this one address, or none."""

    async def everywhere():
        prefix = cluster.source.key(name, SLICES)
        return (
            await cluster.source.backends(name) or [],
            sum(key.startswith(prefix) for key in await cluster.source.entries()),
            await cluster.agent.addresses(f"{name}-{cluster.ns}"),
        )

    await eventually(everywhere, (addresses, len(addresses), addresses), timeout=30)


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        (
            "alias",
            {"type": "ExternalName", "externalName": "db.example"}
            | dict.fromkeys(("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy")),
        ),
        ("unselected", {"selector": None}),
    ],
    ids=["external-name", "no-selector"],
)
async def test_backends_go_when_kubernetes_abandons_their_slice(cluster, name, spec):
    api, labels = cluster.api, {"app": name}
    pod = await api.apply(objects.pod(cluster.ns, name, ["10.1.0.1"], labels=labels, node="node"))
    service = await cluster.source.namespace.service(name, selector=labels)
    await published(cluster, name, ["10.1.0.1"])

    await api.patch(service, {"spec": spec})
    await api.delete(pod)
    await published(cluster, name, [])


async def owned_slice(cluster, name, owner, manager="tests", **metadata):
    slice_ = endpoint_slice(cluster.ns, name, f"{name}-a", ["10.1.0.2"], manager)
    reference = {key: owner["metadata"][key] for key in ("name", "uid")}
    reference |= {"apiVersion": "v1", "kind": owner["kind"]}
    slice_["metadata"] |= {"ownerReferences": [reference], **metadata}
    created = await cluster.api.create(slice_)
    await published(cluster, name, ["10.1.0.2"])
    return created


async def test_a_slice_of_an_earlier_service_does_not_count(cluster):
    service = await cluster.source.namespace.service("again")
    await owned_slice(cluster, "again", service)
    await cluster.api.delete(service)
    await cluster.source.slice("again", "again-b", ["10.1.0.3"])
    await cluster.source.namespace.service("again")
    await published(cluster, "again", ["10.1.0.3"])


async def test_a_slice_that_a_finalizer_holds_does_not_count(cluster):
    service = await cluster.source.namespace.service("held")
    slice_ = await owned_slice(cluster, "held", service, finalizers=["example.com/hold"])
    await cluster.api.delete(slice_)
    await published(cluster, "held", [])


async def test_a_mirrored_slice_does_not_count_once_there_is_a_selector(cluster):
    api, labels = cluster.api, {"app": "vm"}
    service = await cluster.source.namespace.service("vm")
    written = await api.create(endpoints(cluster.ns, "vm", subset(["10.1.0.2"])))
    await owned_slice(cluster, "vm", written, BUILT_IN)
    await api.apply(objects.pod(cluster.ns, "vm", ["10.1.0.4"], labels=labels, node="node"))
    await api.patch(service, {"spec": {"selector": labels}})
    await published(cluster, "vm", ["10.1.0.4"])
