"""Slices that someone else edited, deleted, left behind or put in our way."""

import pytest
import yaml

from lab.clients.slices import CLUSTER_LABEL, MANAGER_LABEL, SERVICE_LABEL, SLICES
from tests.daemon.features.slices.shapes import column, writes
from tests.support.paths import FIXTURES
from tests.support.waits import eventually

ONE = "10.1.0.1"
OPERATOR_SLICE = FIXTURES / "operator-slice.yaml"


@pytest.fixture
async def ours(mesh, namespace):
    await namespace.service("db")
    await mesh["east"].put(namespace.name, "db", [ONE])
    return (await eventually(namespace.slices))[0]


def essence(slices):
    return [
        (s["metadata"]["labels"], s["metadata"].get("ownerReferences"), s["ports"], s["endpoints"])
        for s in slices
    ]


async def restored(namespace, original):
    async def now():
        return essence(await namespace.slices())

    await eventually(now, essence([original]))


EDITS = {
    "endpoints": {"endpoints": [{"addresses": ["10.6.6.6"]}]},
    "conditions": {"endpoints": [{"addresses": [ONE], "conditions": {"ready": False}}]},
    "ports": {"ports": [{"name": "http", "port": 1}]},
    "labels": {"metadata": {"labels": {"service.kubernetes.io/headless": None}}},
    "owner": {"metadata": {"ownerReferences": None}},
    "service label": {"metadata": {"labels": {SERVICE_LABEL: "other"}}},
    "cluster label": {"metadata": {"labels": {CLUSTER_LABEL: "west"}}},
    "no cluster label": {"metadata": {"labels": {CLUSTER_LABEL: None}}},
}


@pytest.mark.parametrize("edit", EDITS)
async def test_an_edited_slice_is_repaired(ours, namespace, api, edit):
    assert essence([await api.patch(ours, EDITS[edit])]) != essence([ours])
    await restored(namespace, ours)


async def test_what_others_add_to_a_slice_outlasts_our_writes(ours, mesh, namespace, api):
    other = {"apiVersion": "v1", "kind": "ConfigMap", "name": "audit", "uid": "1234"}
    added = {
        "labels": {"x": "y"},
        "annotations": {"note": "theirs"},
        "finalizers": ["example.com/held"],
        "ownerReferences": [*ours["metadata"]["ownerReferences"], other],
    }
    before = (await api.patch(ours, {"metadata": added}))["metadata"]
    await mesh["east"].put(namespace.name, "db", [ONE, "10.1.0.2"])
    await namespace.wait_for("db", [ONE, "10.1.0.2"])
    after = (await api.get(ours))["metadata"]
    assert [after[field] for field in added] == [before[field] for field in added]
    await eventually(lambda: writes(mesh.daemon, namespace), ["created", "updated"])


async def test_a_deleted_slice_is_made_again(ours, namespace, api):
    await api.delete(ours)
    await restored(namespace, ours)


async def test_a_slice_given_to_another_manager_is_replaced_and_left_alone(ours, namespace, api):
    theirs = await api.patch(ours, {"metadata": {"labels": {MANAGER_LABEL: "other"}}})
    await restored(namespace, ours)
    assert await api.get(ours) == theirs


async def test_a_terminating_slice_is_replaced_under_the_next_name(ours, mesh, namespace, api):
    await api.patch(ours, {"metadata": {"finalizers": ["example.com/held"]}})
    await api.delete(ours)
    await eventually(lambda: writes(mesh.daemon, namespace), ["created"] * 2)
    held, fresh = await namespace.slices()
    assert "deletionTimestamp" in held["metadata"]
    assert (fresh["metadata"]["name"], essence([fresh])) == ("db.east.1", essence([ours]))


async def test_a_foreign_slice_on_our_name_is_never_touched(mesh, namespace, api):
    labels = {SERVICE_LABEL: "db", CLUSTER_LABEL: "east", MANAGER_LABEL: "other"}
    metadata = {"namespace": namespace.name, "name": "db.east.0", "labels": labels}
    foreign = await api.create(
        {"apiVersion": SLICES[0], "kind": SLICES[1], "metadata": metadata, "addressType": "IPv4"}
    )
    await namespace.service("db")
    await mesh["east"].put(namespace.name, "db", [ONE])
    await namespace.wait_for("db", [ONE])
    await mesh["east"].delete(namespace.name, "db")
    await eventually(namespace.slices, [])
    assert await api.get(foreign) == foreign


async def test_the_operators_slice_is_adopted_in_place_and_its_orphan_removed(
    mesh, namespace, api, watcher
):
    await mesh.daemon.stop()
    service = await namespace.service("web", labels={"app": "web"})
    left = yaml.safe_load(OPERATOR_SLICE.read_text())
    left["metadata"]["namespace"] = namespace.name
    left["metadata"]["ownerReferences"][0]["uid"] = service["metadata"]["uid"]
    adopted = await api.create(left)
    left["metadata"]["name"] = "web-west-orphan"
    left["metadata"]["labels"][CLUSTER_LABEL] = "west"
    await api.create(left)
    backends = ["10.64.0.1", "10.64.0.2"]
    await mesh["east"].put(
        namespace.name, "web", backends, hostnames={backends[0]: "web-0"}, zones={backends[0]: "a"}
    )

    mesh.daemon.start()
    await eventually(lambda: sorted(writes(mesh.daemon, namespace)), ["deleted", "updated"])
    (after,) = await namespace.slices()
    assert after["metadata"]["uid"] == adopted["metadata"]["uid"]
    assert after["metadata"]["labels"] == adopted["metadata"]["labels"]
    assert await column(namespace, "web", "zone") == {backends[0]: "a", backends[1]: None}
    assert not any({"nodeName", "targetRef"} & endpoint.keys() for endpoint in after["endpoints"])
    await watcher.catch_up()
    assert watcher.history("web", "east") == [set(backends)] * 2
