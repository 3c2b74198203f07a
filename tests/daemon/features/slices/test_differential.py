"""The real kube-controller-manager and our reconciler, given the same objects, agree."""

from collections import defaultdict
from functools import partial
from random import Random

import msgspec

from kube.api.decoding import decode
from kube.reconciler import Options, reconcile
from kube.types import Service
from lab.clients import objects
from lab.clients.slices import SERVICE_LABEL, SLICES
from lab.servers.commands import SLICE_CONTROLLERS
from lab.waiting import together
from tests.daemon.features.slices import workload
from tests.support.pods import apply
from tests.support.waits import eventually

SEED = 2
OPTIONS = Options("endpointslice-controller.k8s.io", max_endpoints=4)


def meaning(slices):
    """All that slices say, less what depends on timing (packing) or names local objects."""
    found = {}
    for each in slices:
        meta = each["metadata"]
        ports = sorted(each.get("ports") or (), key=lambda port: port["name"])
        shared = {"ports": ports, "labels": meta["labels"], "owners": meta["ownerReferences"]}
        for endpoint in each.get("endpoints") or [{"addresses": ["placeholder"]}]:
            key = meta["labels"][SERVICE_LABEL], each["addressType"], *endpoint["addresses"]
            assert key not in found
            kept = {k: v for k, v in endpoint.items() if k not in ("nodeName", "targetRef")}
            found[key] = kept | shared
    return found


async def ours(api, namespace, slices):
    """Brings `slices`, by Service, up to date with the apiserver's Services and Pods."""
    pods = await api.items("v1", "Pod", namespace)
    for raw in await api.items("v1", "Service", namespace):
        service = decode(msgspec.json.encode(raw), Service)
        existing = slices[service.metadata.name]
        plan = reconcile(service, workload.stand_ins(raw, pods), workload.NODES, existing, OPTIONS)
        existing[:] = apply(plan, existing)
    everything = [each for group in slices.values() for each in group]
    return meaning(msgspec.json.decode(msgspec.json.encode(everything)))


async def theirs(api, namespace):
    return meaning(await api.items(*SLICES, namespace))


async def change(random, api, services, pods):
    jobs = []
    for pod in random.sample(pods, len(pods) // 2):
        status = {"conditions": [{"type": "Ready", "status": random.choice(["True", "False"])}]}
        relabel = {"metadata": {"labels": {"app": random.choice(["none", "service-1"])}}}
        actions = [
            partial(api.delete, pod),
            partial(api.patch, pod, {"status": status}, "/status"),
            partial(api.patch, pod, relabel),
        ]
        jobs.append(random.choice(actions)())
    for service in services:
        meta = service["metadata"]
        spec = workload.settings(random, service["spec"].get("clusterIP") == "None")
        jobs.append(api.patch(service, {"spec": spec, "metadata": {"labels": {"team": "z"}}}))
        jobs.append(api.apply(workload.pod(random, meta["namespace"], meta["name"])))
    await together(*jobs)


def assert_varied(found):
    """Guards against a seed that leaves some behaviour untried."""
    endpoints = [each for key, each in found.items() if key[2] != "placeholder"]
    assert 50 < len(endpoints) < len(found)
    assert len({tuple(each["conditions"].values()) for each in endpoints}) >= 6
    assert {len(each["ports"]) for each in endpoints} == {0, 1, 2}
    for field in ("hostname", "zone", "hints"):
        assert {field in each for each in endpoints} == {True, False}


async def test_both_find_the_same_endpoints_conditions_zones_hints_and_ports(start_control_plane):
    random, namespace = Random(SEED), "seeded"
    api = (await start_control_plane(controllers=SLICE_CONTROLLERS)).api
    await api.create(objects.namespace(namespace))
    await together(*(api.apply(objects.node(*each)) for each in workload.ZONES.items()))
    services = [workload.service(random, namespace, f"service-{n}") for n in range(20)]
    pods = [
        workload.pod(random, namespace, f"service-{n}") for n in range(20) for _ in range(n % 14)
    ]
    await together(*map(api.apply, pods))
    await together(*map(api.delete, random.sample(pods, len(pods) // 5)))
    await together(*map(api.create, services))

    slices = defaultdict(list)
    first = await ours(api, namespace, slices)
    assert_varied(first)
    await eventually(lambda: theirs(api, namespace), first, period=0.2)

    await change(random, api, services, pods)
    second = await ours(api, namespace, slices)
    assert second != first
    await eventually(lambda: theirs(api, namespace), second, period=0.2)
