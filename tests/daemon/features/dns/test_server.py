"""`clustermesh-sync dns` as a process, on a real apiserver."""

import asyncio
import socket
from contextlib import ExitStack

import dns.asyncquery
import dns.message
import pytest

from kube.mcs import SERVICE_IMPORTS
from kube.types import ENDPOINT_SLICES
from lab.host.ports import LOOPBACK
from lab.servers.daemons import DnsServer
from tests.daemon.features.dns.objects import many_endpoints, outcome, service_import, slice_of
from tests.support.clients import account_with, command
from tests.support.mcs_crds import install_mcs_crds
from tests.support.scene import Scene
from tests.support.waits import eventually

pytestmark = pytest.mark.servers

CART = ("NOERROR", ["10.96.0.7"])


def query(name):
    return dns.message.make_query(f"{name}.default.svc.clusterset.local", "A")


async def ask(server, name):
    """As a resolver does: over UDP, and over TCP if the answer is truncated."""
    reply, _ = await dns.asyncquery.udp_with_fallback(query(name), LOOPBACK, 30, server.port)
    return outcome(reply)


@pytest.fixture(scope="module")
async def plane(tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("dns")) as scene:
        yield await scene.control_plane()


@pytest.fixture(scope="module")
async def server(plane):
    """It starts with the least rights, before its CRD, and while its port is taken."""
    _, kubeconfig = await account_with(plane, ["dns"])
    server = DnsServer(plane.directory / "dns.log", kubeconfig=kubeconfig)
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind((LOOPBACK, server.port))
        async with server:
            assert "--listen" in (await server.wait_for_log("cannot listen"))["fix"]
            taken.close()
            await server.wait_for_log("listening", flag="--listen")
            await server.wait_for_log("cannot watch", resource="serviceimports")
            server.before_the_crd = await ask(server, "cart"), await server.get("/readyz")
            await install_mcs_crds(plane, only="v1alpha1")
            cart = service_import("cart", "10.96.0.7", namespace="default")
            await plane.client.create(SERVICE_IMPORTS, cart)
            await server.wait_until_ready()
            await eventually(lambda: ask(server, "cart"), CART)
            yield server


async def test_until_it_has_listed_it_is_unready_and_denies_no_name(server):
    answer, (status, text) = server.before_the_crd
    assert (answer, status) == (("SERVFAIL", []), 503)
    assert "serviceimports" in text


async def test_a_headless_import_of_1000_endpoints_comes_and_goes_whole(plane, server):
    endpoints = many_endpoints(1000)
    await plane.client.create(SERVICE_IMPORTS, service_import("db", namespace="default"))
    slice_ = slice_of("db", "east", *endpoints, namespace="default")
    made = await plane.client.create(ENDPOINT_SLICES, slice_)
    addresses = sorted(each.addresses[0] for each in endpoints)
    await eventually(lambda: ask(server, "db"), ("NOERROR", addresses))
    assert await server.metric("clustermesh_sync_dns_queries_total", protocol="tcp") >= 1
    await plane.client.delete(ENDPOINT_SLICES, made)
    await eventually(lambda: ask(server, "db"), ("NXDOMAIN", []))


async def test_a_malformed_message_does_not_cost_the_next_on_its_connection(server):
    reader, writer = await asyncio.open_connection(LOOPBACK, server.port)
    wire = query("cart").to_wire()
    writer.write(b"".join(len(each).to_bytes(2) + each for each in (b"", b"x", wire[:20], wire)))
    writer.write_eof()
    for expected in (("FORMERR", []), CART):
        reply = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
        assert outcome(dns.message.from_wire(reply)) == expected
    assert await reader.read() == b""
    writer.close()


async def test_idle_connections_are_bounded_and_lock_nobody_out(server):
    def connections():
        return server.metric("clustermesh_sync_dns_tcp_connections")

    with ExitStack() as stack:
        for _ in range(600):
            stack.enter_context(socket.create_connection((LOOPBACK, server.port)))
        assert outcome(await dns.asyncquery.tcp(query("cart"), LOOPBACK, 30, server.port)) == CART
        await eventually(connections, 511)
    await eventually(connections, 0)
    assert not server.logs(level="error")


async def test_it_serves_its_last_state_while_the_apiserver_is_away(plane, server):
    await plane.apiserver.kill()
    failing = "clustermesh_sync_apiserver_watch_failing"
    await eventually(lambda: server.metric(failing), 2)
    assert await ask(server, "CART") == CART
    assert await server.is_ready()


async def test_a_bad_address_is_refused_by_name():
    ran = await command("dns", "--listen=53")
    assert ran.status == 2
    assert "--listen" in ran.err
    assert "HOST:PORT" in ran.err
