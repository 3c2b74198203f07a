"""Our mirror beside the real mirroring controller of kube-controller-manager."""

import json
import random

import pytest

from kube.reconciler.template import TRIGGER_TIME_ANNOTATION
from lab.clients.api import path_of
from lab.clients.slices import MANAGER_LABEL, SERVICE_LABEL
from lab.waiting import together
from tests.daemon.features.mirror.objects import (
    BUILT_IN,
    OURS,
    addresses,
    endpoints,
    mirrored,
    service,
    subset,
)
from tests.support.debug_api import data, follow_fix
from tests.support.scene import Scene
from tests.support.waits import eventually

NAMES = [f"db-{n}" for n in range(30)]
IPS = [
    *(f"10.1.0.{n}" for n in (1, 2, 3, 10, 20)),
    *("fd00::1", "fd00::2", "FD00:0::3", "010.001.000.030", "::ffff:10.1.0.40"),
]
PORTS = [
    {"name": "sql", "port": 5432},
    {"name": "web", "port": 80},
    {"name": "dns", "port": 53, "protocol": "UDP"},
]
LABELS = [
    *[{}, {"team": "a"}, {"team": "b", "service.kubernetes.io/headless": ""}] * 3,
    {SERVICE_LABEL: "other", MANAGER_LABEL: "other"},
    {"endpointslice.kubernetes.io/skip-mirror": "true"},
]
ANNOTATIONS = [
    *[{}, {"note": "x"}, {"kubectl.kubernetes.io/last-applied-configuration": "{}"}] * 3,
    {"note": "y", "endpoints.kubernetes.io/last-change-trigger-time": "2030-01-01T00:00:00Z"},
    {"control-plane.alpha.kubernetes.io/leader": "me"},
]


@pytest.fixture(scope="module")
async def upstream(tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("upstream")) as scene:
        yield await scene.control_plane(controllers=["endpointslice-mirroring-controller"])


def random_address(rng, ip):
    optional = {
        "hostname": rng.choice(["a", "b"]),
        "nodeName": rng.choice(["n1", "n2"]),
        "targetRef": {"kind": "Pod", "name": (uid := rng.choice(["p", "q"])), "uid": uid},
    }
    return {"ip": ip} | {key: value for key, value in optional.items() if rng.random() < 0.25}


def random_subset(rng, number):
    chosen = [random_address(rng, ip) for ip in rng.choices(IPS, k=rng.randint(1, 6))]
    ready = rng.randint(0, len(chosen))
    ports = rng.sample(PORTS, rng.randint(0, len(PORTS)))
    if rng.random() < 0.3:
        # Upstream compares appProtocol by pointer, so such a port must be in one subset only.
        ports.append({"name": f"rpc-{number}", "port": 9000, "appProtocol": "grpc"})
    return subset(chosen[:ready], chosen[ready:], ports)


def random_endpoints(rng, namespace, name):
    subsets = [random_subset(rng, number) for number in range(rng.randint(0, 4))]
    if name == NAMES[0]:
        many = [f"10.2.{n // 200}.{n % 200 + 1}" for n in range(900)]
        many += [f"fd00:2::{n:x}" for n in range(1, 200)]
        rng.shuffle(many)
        return endpoints(namespace, name, subset(many[:950], many[950:]))
    metadata = {"labels": rng.choice(LABELS), "annotations": rng.choice(ANNOTATIONS)}
    return endpoints(namespace, name, *subsets, **metadata)


async def comparable(namespace, manager):
    """Each Service's slices, without what must differ: names, UIDs, order and the manager."""
    found = {}
    for each in await mirrored(namespace, manager=manager):
        meta = each["metadata"]
        if manager == BUILT_IN:  # we also say that an address which is not ready does not serve
            for endpoint in each["endpoints"] or ():
                if not endpoint["conditions"]["ready"]:
                    endpoint["conditions"]["serving"] = False
        (meta.get("annotations") or {}).pop(TRIGGER_TIME_ANNOTATION, None)  # left by a rewrite
        essence = {
            "labels": meta["labels"] | {MANAGER_LABEL: ""},
            "annotations": meta.get("annotations") or None,
            "owners": [owner | {"uid": ""} for owner in meta["ownerReferences"]],
            "addressType": each["addressType"],
            "ports": sorted(map(text, each["ports"] or ())),
            "endpoints": sorted(map(text, each["endpoints"] or ())),
        }
        found.setdefault(meta["labels"][SERVICE_LABEL], []).append(essence)
    return {name: sorted(slices, key=text) for name, slices in found.items()}


def text(value):
    return json.dumps(value, sort_keys=True)


async def test_seeded_endpoints_give_the_slices_that_kubernetes_gives(
    upstream, scene, namespace, start_daemon
):
    daemon = await start_daemon("--mirror-endpoints")
    await create_services(namespace)
    for seed in range(3):
        # Ours are edited in place. Upstream starts afresh: an edit can stall it for minutes.
        theirs = await scene.namespace(upstream)
        await create_services(theirs)
        for side in (namespace, theirs):
            rng = random.Random(seed)
            batch = [random_endpoints(rng, side.name, name) for name in NAMES]
            await together(*(side.api.request("PUT", path_of(obj), obj) for obj in batch))

        async def agree(theirs=theirs):
            expected = await comparable(theirs, BUILT_IN)
            assert sum(map(len, expected.values())) > len(NAMES)
            assert await comparable(namespace, OURS) == expected
            return True

        await eventually(agree, period=0.3)
    assert not daemon.logs("mirror failed")
    assert not daemon.logs("mirror hit a bug")


async def create_services(namespace):
    await together(*(namespace.api.create(service(namespace.name, name)) for name in NAMES[:-1]))


async def test_it_stands_aside_while_the_built_in_controller_has_slices(upstream, scene):
    namespace, api = await scene.namespace(upstream), upstream.api
    await upstream.controller_manager.kill()
    await api.create(service(namespace.name, "db"))
    db = await api.create(endpoints(namespace.name, "db", subset(["10.1.0.1", "fd00::1"])))
    daemon = await scene.daemon("--mirror-endpoints", kubeconfig=upstream.kubeconfig)
    await eventually(lambda: addresses(namespace), ["10.1.0.1", "fd00::1"])

    upstream.controller_manager.start()
    await eventually(lambda: mirrored(namespace), [])
    assert await addresses(namespace, manager=BUILT_IN) == ["10.1.0.1", "fd00::1"]

    upstream.controller_manager.freeze()
    await api.patch(db, {"subsets": [subset(["10.1.0.2"])]})

    async def fix():
        steps = (await data(daemon, "explain", f"{namespace.name}/db"))["steps"]
        return next((each["fix"] for each in steps if "hand them over" in each["fix"]), None)

    hand_over = await eventually(fix)
    assert await mirrored(namespace) == []
    await follow_fix(upstream, hand_over)
    await eventually(lambda: addresses(namespace), ["10.1.0.2"])
    assert await mirrored(namespace, manager=BUILT_IN) == []
    upstream.controller_manager.thaw()
