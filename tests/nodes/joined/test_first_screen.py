"""For each fault, `top` opens on its cause and its cluster, and then shows that it has ended."""

import re
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from lab.nodes.cluster import NAMESPACE
from lab.waiting import together
from tests.nodes import chart
from tests.nodes.joined.shop import SHOP
from tests.support.clients import command
from tests.support.top import open_top, screen, section
from tests.support.waits import eventually

pytestmark = [pytest.mark.xdist_group("nodes"), pytest.mark.timeout(900)]

ALL_LINKS_WORK = "etcd ready on 6 of 6, Pods reachable on 6 of 6"


@pytest.fixture
def paged(mesh, cart):
    @asynccontextmanager
    async def paged(*problems):
        """The block sets the faults, and gives the stack what undoes them."""
        async with AsyncExitStack() as undo:
            yield undo
            async with open_top(f"--kubeconfig={mesh.kubeconfig}", "--all-contexts") as pilot:

                def found():
                    text = " ".join(section(pilot, "Problems"))
                    return [bool(re.search(each, text)) for each in problems]

                def is_over():
                    return not any(found()) and ALL_LINKS_WORK in screen(pilot)

                try:
                    await eventually(lambda: all(found()), period=0.25)
                    screens.append(screen(pilot))
                    await undo.aclose()
                    await eventually(is_over, timeout=120, period=0.25)
                finally:
                    screens.append(screen(pilot))

    screens = []
    yield paged
    print(*screens, sep="\n\n")


def cart_with(**port):
    metadata = {"namespace": SHOP, "name": "cart"}
    ports = [{"name": "http", "port": 80, "targetPort": 8080} | port]
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata}, {"spec": {"ports": ports}}


async def test_a_port_conflict(north, paged):
    async with paged(r"north PortConflict: shop/cart") as undo:
        await north.api.patch(*cart_with(port=81))
        undo.push_async_callback(north.api.patch, *cart_with())


async def test_a_wrong_target_port(north, paged):
    async with paged(r"north TargetPortDiffers: shop/cart.* 9090 in north") as undo:
        await north.api.patch(*cart_with(targetPort=9090))
        undo.push_async_callback(north.api.patch, *cart_with())


async def test_a_forgotten_drain(mesh, paged):
    async def steer(*words):
        ran = await command(*words, "west", f"--kubeconfig={mesh.kubeconfig}", "--context=west")
        assert ran.status == 0, ran.err

    async with paged(r"WARN west Drained: west has drained itself \(kernel upgrade\)") as undo:
        undo.push_async_callback(steer, "undrain")
        await steer("drain", "--reason=kernel upgrade")


async def test_a_cut_pod_network(mesh, paged):
    async with paged(r"^FAIL west PodsUnreachable: east and north cannot reach the Pods") as undo:
        await mesh.cut_pods("west")
        undo.push_async_callback(mesh.heal, "west")


async def test_a_cut_link_to_etcd(mesh, paged):
    async with paged(r"^FAIL west EtcdUnreachable: east and north cannot reach the etcd") as undo:
        await mesh.cut("west")
        undo.push_async_callback(mesh.heal, "west")


async def test_a_one_way_peering(north, paged):
    peers = await north.api.items("clustermesh-sync.dev/v1alpha1", "Peer")
    (peer,) = (each for each in peers if chart.name_of(each) == "east")
    again = {key: peer[key] for key in ("apiVersion", "kind", "spec")}
    async with paged(r"^FAIL north OneWayPeering: north has no peer east") as undo:
        await north.api.delete(peer)
        undo.push_async_callback(north.api.create, again | {"metadata": {"name": "east"}})


async def test_a_dead_daemon_and_a_dead_exporter(west, north, paged):
    """They share a test, as each takes a Lease's time to show and a Pod's start to end."""

    async def scale(replicas):
        await together(
            north.scale(NAMESPACE, f"deployment/{chart.DEPLOYMENTS['sync']}", replicas),
            west.scale(NAMESPACE, f"deployment/{chart.DEPLOYMENTS['exporter']}", replicas),
        )

    async with paged(r"^FAIL north DaemonDown: ", r"FAIL west ExporterDown: ") as undo:
        undo.push_async_callback(scale, 2)
        await scale(0)
