"""One running daemon, and Endpoints that change under it."""

import pytest

from tests.daemon.features.mirror.objects import addresses, endpoints, mirrored, service, subset
from tests.support.clients import command
from tests.support.scene import Scene
from tests.support.waits import eventually

SKIP = "endpointslice.kubernetes.io/skip-mirror"
LEADER = "control-plane.alpha.kubernetes.io/leader"


@pytest.fixture(scope="module")
async def daemon(control_plane, tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("mirror")) as scene:
        yield await scene.daemon("--mirror-endpoints", kubeconfig=control_plane.kubeconfig)


@pytest.fixture
async def db(daemon, api, namespace):
    objects = {
        "Service": service(namespace.name, "db"),
        "Endpoints": endpoints(namespace.name, "db", subset(["10.1.0.1"])),
    }
    for obj in objects.values():
        await api.create(obj)
    await eventually(lambda: addresses(namespace), ["10.1.0.1"])
    yield objects
    await api.delete(objects["Endpoints"])
    await eventually(lambda: mirrored(namespace), [])
    assert not daemon.logs(level="error")


@pytest.mark.parametrize("kind", ["Endpoints", "Service"])
async def test_slices_go_and_return_with_an_object(db, api, namespace, kind):
    await api.delete(db[kind])
    await eventually(lambda: mirrored(namespace), [])
    await api.apply(db["Endpoints"])  # the apiserver deletes it with its Service
    await api.apply(db["Service"])
    await eventually(lambda: addresses(namespace), ["10.1.0.1"])


@pytest.mark.parametrize(
    ("kind", "part", "field", "skips", "mirrors"),
    [
        ("Endpoints", "metadata", "labels", {SKIP: "true"}, {SKIP: "True"}),
        ("Endpoints", "metadata", "annotations", {LEADER: ""}, None),
        ("Service", "spec", "selector", {"app": "db"}, None),
    ],
)
async def test_slices_go_and_return_with_a_skip_rule(
    db, api, namespace, kind, part, field, skips, mirrors
):
    await api.patch(db[kind], {part: {field: skips}})
    await eventually(lambda: mirrored(namespace), [])
    await api.patch(db[kind], {part: {field: mirrors}})
    await eventually(lambda: addresses(namespace), ["10.1.0.1"])


async def test_an_object_waits_for_its_service(db, api, namespace):
    await api.create(endpoints(namespace.name, "early", subset(["10.1.0.2"])))
    await api.patch(db["Endpoints"], {"subsets": [subset(["10.1.0.3"])]})
    await eventually(lambda: addresses(namespace), ["10.1.0.3"])
    early = await api.create(service(namespace.name, "early"))
    await eventually(lambda: addresses(namespace), ["10.1.0.2", "10.1.0.3"])
    await api.delete(early)


async def test_an_edited_or_deleted_slice_is_repaired(db, api, namespace):
    [slice_] = await mirrored(namespace)
    assert slice_["metadata"]["name"] == "db.0"
    await api.patch(slice_, {"endpoints": [{"addresses": ["10.6.6.6"]}]})
    await eventually(lambda: addresses(namespace), ["10.1.0.1"])
    await api.delete(slice_)
    await eventually(lambda: addresses(namespace), ["10.1.0.1"])


async def test_addresses_over_the_limit_cause_a_warning_event(db, daemon, api, namespace):
    many = [f"10.2.{n // 250}.{n % 250 + 1}" for n in range(1003)]
    await api.patch(db["Endpoints"], {"subsets": [subset(many[4:], many[:4])]})

    [event] = await eventually(lambda: api.items("v1", "Event", namespace.name))
    assert (event["type"], event["reason"]) == ("Warning", "TooManyAddressesToMirror")
    assert event["involvedObject"]["kind"] == "Endpoints"
    assert event["message"].startswith("3 address")
    await eventually(lambda: addresses(namespace), sorted([many[0], *many[4:]]))
    assert await daemon.metric("clustermesh_sync_mirror_skipped_addresses") == 3
    explained = await command(
        "explain", f"{namespace.name}/db", f"--debug-address={daemon.debug_address}"
    )
    assert "1000 endpoints in 1 slice" in explained.out
    assert "3 addresses left out" in explained.out


async def test_a_label_of_the_endpoints_comes_and_goes_while_anothers_stays(db, api, namespace):
    async def labels():
        (slice_,) = await mirrored(namespace)
        return {key: slice_["metadata"]["labels"].get(key) for key in ("team", "audited")}

    await api.patch((await mirrored(namespace))[0], {"metadata": {"labels": {"audited": "yes"}}})
    for team in ("a", None):
        await api.patch(db["Endpoints"], {"metadata": {"labels": {"team": team}}})
        await eventually(labels, {"team": team, "audited": "yes"})
