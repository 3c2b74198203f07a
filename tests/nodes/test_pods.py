"""The chart's settings are what its Pods need under a real kubelet."""

import ipaddress
import sys

import pytest
import yaml

from kube.errors import ApiError
from lab.clients.api import path_of
from lab.nodes.cluster import NAMESPACE
from lab.nodes.machine import CHART
from lab.waiting import together
from tests.nodes import chart
from tests.support.waits import eventually

pytestmark = [pytest.mark.xdist_group("nodes"), pytest.mark.timeout(900)]
each_component = pytest.mark.parametrize("component", chart.DEPLOYMENTS)

_LISTEN = "0A"


def test_an_install_raises_no_warning_event(install_warnings):
    assert install_warnings == []


@each_component
async def test_doctor_passes_in_the_pod(east, component):
    target = (f"--namespace={NAMESPACE}", f"deployment/{chart.DEPLOYMENTS[component]}")
    report = await east.kubectl("exec", *target, "--", "clustermesh-sync", "doctor")
    assert " ok" in report


@each_component
async def test_the_memory_request_covers_the_pod_and_the_limit_is_enforced(
    east, traffic, component
):
    pod = await chart.leader(east, component)
    resources = pod["spec"]["containers"][0]["resources"]
    assert (resources["requests"]["memory"], resources["limits"]["memory"]) == ("192Mi", "1Gi")
    assert 0 < await chart.metric(east, pod, "process_resident_memory_bytes") < 192 << 20
    files = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
    assert int(await read_in(east, pod, *files)) == 1 << 30


@each_component
async def test_the_network_policy_admits_just_the_ports_that_a_pod_serves(east, component):
    """The lab's network enforces no policy, so this compares it with the Pod's sockets."""
    manifest = await east.helm(
        "template", CHART, "--set=clusterName=east,networkPolicy.enabled=true"
    )
    (policy,) = (o for o in yaml.safe_load_all(manifest) if o and o["kind"] == "NetworkPolicy")
    pod = await chart.leader(east, component)
    assert policy["spec"]["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()

    served = set()
    for row in (await read_in(east, pod, "/proc/net/tcp", "/proc/net/tcp6")).splitlines():
        _, local, _, state, *_ = row.split()
        if state == _LISTEN and not is_loopback(local.partition(":")[0]):
            served.add(int(local.partition(":")[2], 16))
    assert served == {port["port"] for rule in policy["spec"]["ingress"] for port in rule["ports"]}


async def test_a_drain_may_evict_one_replica_of_each_but_not_both(east, traffic):
    async def evict(pod):
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": chart.name_of(pod)},
        }
        return await east.api.request("POST", f"{path_of(pod)}/eviction", body)

    async def drain(component):
        first = await chart.leader(east, component)
        (second,) = (
            p
            for p in await chart.replicas(east, component)
            if p["metadata"]["uid"] != first["metadata"]["uid"]
        )
        await eventually(lambda: evict(first))
        with pytest.raises(ApiError, match="disruption budget"):
            await evict(second)
        await chart.leader(east, component)

    async with traffic.unbroken():
        await together(*map(drain, chart.DEPLOYMENTS))
        await traffic.follows()


async def read_in(cluster, pod, *files):
    """The text of those of the files that the Pod's container has. Its image has no `cat`."""
    script = "import os, sys; print(*(open(f).read() for f in sys.argv[1:] if os.path.exists(f)))"
    target = (f"--namespace={NAMESPACE}", chart.name_of(pod))
    return (await cluster.kubectl("exec", *target, "--", "python", "-ISc", script, *files)).strip()


def is_loopback(text):
    """The kernel prints an address as 32-bit words in the machine's byte order."""
    words = (int(text[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(text), 8))
    address = ipaddress.ip_address(b"".join(words))
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
