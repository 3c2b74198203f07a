"""One daemon, one peer and one Consul, and Services that change."""

from functools import partial
from types import SimpleNamespace

import pytest

from kube.mcs import IMPORT_NAME_LABEL, derived_name
from lab.clients import objects
from tests.support.clients import command
from tests.support.consul_agent import Agent
from tests.support.exporting import endpoint_slice
from tests.support.scene import Scene
from tests.support.waits import eventually

NAME = "consul.hashicorp.com/service-name"
PORT = "consul.hashicorp.com/service-port"


@pytest.fixture(scope="module")
async def shared(control_plane, tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("consul")) as scene:
        agent, east = await Agent.within(scene), await scene.peer("east")
        daemon = await scene.daemon(
            f"--consul-address={agent.address}",
            "--consul-deny-namespaces=denied-to-consul",
            "--clustermesh-endpoint-updates-batch-period=50ms",
            kubeconfig=control_plane.kubeconfig,
            env={"CONSUL_HTTP_TOKEN": agent.token},
        )
        yield SimpleNamespace(agent=agent, east=east, daemon=daemon)
        assert not daemon.logs(level="error")


@pytest.fixture
def agent(shared):
    return shared.agent


@pytest.fixture
def east(shared):
    return shared.east


async def annotate(api, service, annotations):
    await api.patch(service, {"metadata": {"annotations": annotations}})


async def test_dns_gives_the_ready_backends_of_every_cluster(agent, east, api, namespace):
    name = f"db-{namespace.name}"
    own = endpoint_slice(namespace.name, "db", "db-own", ["10.0.0.1", "10.0.0.2"])
    own["endpoints"][1]["conditions"] = {"ready": False}
    own["ports"][0]["appProtocol"] = "kubernetes.io/h2c"
    await api.create(own)
    await east.put(namespace.name, "db", ["10.1.0.1"], zones={"10.1.0.1": "east-a"})
    service = await namespace.service("db")

    await eventually(lambda: agent.resolve(name), ["10.0.0.1", "10.1.0.1"])
    assert await agent.resolve(f"east.{name}", "SRV") == ["1 1 8080 0a010001.addr.dc1.consul."]
    ready, unready, remote = await agent.instances(name)
    assert ready["Node"]["Node"] == "clustermesh-local"
    assert ready["Service"]["Meta"]["protocol"] == "http2"
    assert [(c["Status"], c["Output"]) for c in unready["Checks"]] == [("critical", "not ready")]
    # Later releases must go on reading these.
    assert remote["Node"]["Node"] == "clustermesh-east"
    assert remote["Node"]["Meta"] == {
        "external-source": "clustermesh-sync",
        "cluster": "east",
        "publisher-local": "true",
    }
    assert remote["Service"]["ID"] == f"clustermesh_local_{namespace.name}_db_{name}_10.1.0.1"
    assert remote["Service"]["Meta"] == {
        "external-source": "clustermesh-sync",
        "external-k8s-ns": namespace.name,
        "external-k8s-service": "db",
        "publisher": "local",
        "cluster": "east",
        "zone": "east-a",
        "port-http": "8080",
    }

    await api.patch(own, {"endpoints": [{"addresses": ["10.0.0.2"]}]})
    await eventually(lambda: agent.resolve(name), ["10.0.0.2", "10.1.0.1"])
    await east.delete(namespace.name, "db")
    await eventually(lambda: agent.addresses(name), ["10.0.0.2"])
    await api.delete(service)
    await eventually(lambda: agent.addresses(name), [])


async def test_one_change_among_200_backends_is_one_operation(shared, agent, east, namespace):
    name, backends = f"big-{namespace.name}", sorted(f"10.1.1.{n}" for n in range(1, 201))
    await east.put(namespace.name, "big", backends)
    await namespace.service("big")
    await eventually(lambda: agent.resolve(name), backends)

    await east.put(namespace.name, "big", backends[1:])
    await eventually(lambda: agent.addresses(name), backends[1:])

    def sizes():
        sent = shared.daemon.logs("wrote to Consul", key=[namespace.name, "big", "east"])
        return [line["operations"] for line in sent]

    await eventually(sizes, [64] * 6 + [16, 1])


async def test_annotations_choose_the_name_the_port_and_the_tags(agent, east, api, namespace):
    async def ports(name):
        return [each["Service"]["Port"] for each in await agent.instances(name)]

    await east.put(namespace.name, "web", ["10.1.0.1"], ports={"admin": 9000, "http": 8080})
    service = await namespace.service("web")
    await eventually(lambda: ports(f"web-{namespace.name}"), [8080])

    tags = {"consul.hashicorp.com/service-tags": "blue, v2"}
    await annotate(api, service, {NAME: "Shopfront", PORT: "admin", **tags})
    await eventually(lambda: ports("shopfront"), [9000])
    assert await agent.resolve("v2.shopfront") == ["10.1.0.1"]
    assert await ports(f"web-{namespace.name}") == []

    await annotate(api, service, {PORT: "nonesuch"})
    await eventually(lambda: ports("shopfront"), [8080])
    [event] = await eventually(lambda: events(namespace, "InvalidConsulAnnotation"))
    assert "service-port='nonesuch' is ignored" in event["message"]

    await annotate(api, service, {"consul.hashicorp.com/service-sync": "false"})
    await eventually(lambda: ports("shopfront"), [])


async def events(namespace, reason):
    found = await namespace.api.items("v1", "Event", namespace.name)
    return [event for event in found if event["reason"] == reason]


async def test_a_taken_name_is_reported_and_passes_on_when_it_is_free(
    shared, agent, east, api, namespace
):
    await east.put(namespace.name, "old", ["10.1.0.1"])
    await east.put(namespace.name, "new", ["10.1.0.2"])
    first = await namespace.service("old", annotations={NAME: "orders"})
    await eventually(lambda: agent.addresses("orders"), ["10.1.0.1"])

    await namespace.service("new", annotations={NAME: "orders"})
    [event] = await eventually(lambda: events(namespace, "ConsulNameConflict"))
    assert event["involvedObject"]["name"] == "new"
    assert f"belongs to Service {namespace.name}/old" in event["message"]
    assert await agent.addresses("orders") == ["10.1.0.1"]
    explain = partial(command, "explain", f"--debug-address={shared.daemon.debug_address}")
    assert "orders has 1 instance, 1 passing" in (await explain(f"{namespace.name}/old")).out
    assert "the name orders belongs to" in (await explain(f"{namespace.name}/new")).out

    await api.delete(first)
    await eventually(lambda: agent.addresses("orders"), ["10.1.0.2"])


async def test_only_synced_services_of_permitted_namespaces_are_published(
    agent, east, scene, control_plane, namespace
):
    denied = await scene.namespace(control_plane, "denied-to-consul")
    for where, name in ((denied, "db"), (namespace, "plain"), (namespace, "db")):
        await east.put(where.name, name, ["10.1.0.1"])
        await where.service(name, annotations={"service.cilium.io/global": str(name == "db")})
    await denied.wait_for("db", ["10.1.0.1"])
    await eventually(lambda: agent.addresses(f"db-{namespace.name}"), ["10.1.0.1"])
    assert await agent.addresses("db-denied-to-consul") == []
    assert await agent.addresses(f"plain-{namespace.name}") == []


async def test_outside_edits_are_repaired_and_foreign_entries_kept(agent, east, namespace):
    name = f"db-{namespace.name}"
    await east.put(namespace.name, "db", ["10.1.0.1", "10.1.0.2", "10.1.0.3"])
    await namespace.service("db")

    async def essence():
        return [
            (service["ID"], service["Port"], service["Meta"], [c["Status"] for c in each["Checks"]])
            for each in await agent.instances(name)
            for service in [each["Service"]]
        ]

    await eventually(lambda: agent.addresses(name), ["10.1.0.1", "10.1.0.2", "10.1.0.3"])
    node = {"Node": "clustermesh-east", "Address": "127.0.0.1", "SkipNodeUpdate": True}
    foreign = {"ID": "vm", "Service": name, "Address": "10.9.0.1"}
    await agent.call("PUT", "catalog/register", node | {"Service": foreign})
    before = await essence()
    gone, edited, failed, _ = (entry[0] for entry in before)

    await agent.call("PUT", "catalog/deregister", {"Node": node["Node"], "ServiceID": gone})
    for edit in (
        {"Service": {"ID": edited, "Service": name, "Address": "10.1.0.2", "Port": 1}},
        {"Check": {"CheckID": failed, "Name": "x", "ServiceID": failed, "Status": "critical"}},
        {"Service": {"ID": gone.replace("10.1.0.1", "10.1.0.9"), "Service": name}},
    ):
        await agent.call("PUT", "catalog/register", node | edit)
    await eventually(essence, before)


async def test_escapes_weight_and_meta_are_those_of_consul_k8s(shared, agent, east, namespace):
    given = {
        "tags": r"a\,b, c,,d\e",
        "port": "0x1bb",
        "weight": "7",
        "meta-team": "pay",
        "meta-empty": "",
        "meta-protocol": "grpc",
        "meta-a.b": "Consul refuses this key",
        "meta-publisher": "someone",
    }
    annotations = {f"consul.hashicorp.com/service-{key}": value for key, value in given.items()}
    await east.put(namespace.name, "pay", ["10.1.0.1"])
    await namespace.service("pay", annotations=annotations)

    [instance] = await eventually(lambda: agent.instances(f"pay-{namespace.name}"))
    service = instance["Service"]
    assert service["Tags"] == ["east", "a,b", "c", r"d\e"]
    assert (service["Port"], service["Weights"]["Passing"]) == (443, 7)
    wanted = {"team": "pay", "empty": "", "protocol": "grpc", "publisher": "local"}
    assert wanted.items() <= service["Meta"].items()
    await eventually(lambda: events(namespace, "InvalidConsulAnnotation"))
    address = f"--debug-address={shared.daemon.debug_address}"
    explained = " ".join((await command("explain", address, f"{namespace.name}/pay")).out.split())
    assert "service-meta-a.b=" in explained
    assert "service-meta-publisher=" in explained
    assert "to go" not in explained


async def test_an_opt_out_that_consul_k8s_would_ignore_is_reported(agent, namespace):
    await namespace.service("db", annotations={"consul.hashicorp.com/service-sync": "false "})
    [event] = await eventually(lambda: events(namespace, "AmbiguousConsulAnnotation"), timeout=20)
    assert "is read as 'false'" in event["message"]


async def test_a_peer_cannot_name_a_consul_service_through_ciliums_derived_service(
    agent, east, api, namespace
):
    name = derived_name(namespace.name, "cart")
    service = objects.global_service(namespace.name, name)
    service["metadata"]["labels"] = {IMPORT_NAME_LABEL: "cart"}
    service["metadata"]["annotations"] |= {NAME: "vault", PORT: "22"}
    await api.create(service)
    await east.put(namespace.name, name, ["10.1.0.1"])
    (instance,) = await eventually(lambda: agent.instances(f"{name}-{namespace.name}"), timeout=20)
    assert (instance["Service"]["Port"], await agent.instances("vault")) == (8080, [])
