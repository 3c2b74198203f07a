"""The DNS process on a real apiserver, with large, steered and odd imports."""

import itertools
import random
from functools import partial
from pathlib import Path

import dns.asyncquery
import dns.edns
import dns.message
import pytest
from dns.flags import Flag
from msgspec.structs import replace

from kube.mcs import GROUP, IMPORT_NAME_LABEL, SERVICE_IMPORTS
from kube.types import ENDPOINT_SLICES, Conditions, Endpoint, EndpointPort, EndpointSlice
from lab.host.ports import LOOPBACK
from lab.servers.daemons import DnsServer
from tests.daemon.features.dns.objects import (
    endpoint,
    many_endpoints,
    many_ports,
    outcome,
    service_import,
    slice_of,
    slices_of,
)
from tests.support.clients import CRDS, install_crd
from tests.support.importing import VERSION, Shop, start_mesh
from tests.support.mcs_crds import install_mcs_crds
from tests.support.scene import Scene
from tests.support.steering import FAILOVER, QUALIFY, set_policy
from tests.support.waits import eventually

pytestmark = pytest.mark.servers

SHOP = "shop.svc.clusterset.local."
NO_NAME, NO_DATA = ("NXDOMAIN", []), ("NOERROR", [])


class Cluster:
    def __init__(self, scene, plane, server):
        self.scene, self.plane, self.server = scene, plane, server
        self._markers = itertools.count()

    async def create(self, *objects):
        """Returns them as stored, once the server has seen them all."""
        marker = f"marker-{next(self._markers)}"
        markers = service_import(marker), slice_of(marker, "east", endpoint("10.0.0.1"))
        made = [
            await self.plane.client.create(
                ENDPOINT_SLICES if isinstance(each, EndpointSlice) else SERVICE_IMPORTS, each
            )
            for each in (*objects, *markers)
        ]
        await self.resolves(marker, "10.0.0.1")
        return made[: len(objects)]

    async def ask(self, name, kind="A", tcp=True, domain=SHOP, **options):
        query = dns.message.make_query(f"{name}.{domain}", kind, **options)
        send = dns.asyncquery.tcp if tcp else dns.asyncquery.udp
        return await send(query, LOOPBACK, 60, self.server.port, one_rr_per_rrset=True)

    async def records(self, name, kind="A", **options):
        return outcome(await self.ask(name, kind, **options))

    async def resolves(self, name, *records, **options):
        __tracebackhide__ = True
        expected = "NOERROR", sorted(records)
        await eventually(lambda: self.records(name, **options), expected, timeout=20)

    async def work(self, step):
        return await self.server.metric("clustermesh_sync_dns_work_total", step=step)

    def peak_mib(self):
        status = Path(f"/proc/{self.server.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


@pytest.fixture(scope="module")
async def cluster(tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("dns")) as scene:
        plane = await scene.control_plane()
        await install_crd(plane, CRDS)
        await install_mcs_crds(plane)
        await scene.namespace(plane, "shop")
        server = DnsServer(plane.directory / "dns.log", kubeconfig=plane.kubeconfig)
        await scene.follow(server)
        await server.wait_until_ready()
        yield Cluster(scene, plane, server)
        assert not server.logs(level="error")


def raw_import(name, **fields):
    metadata = {"namespace": "shop", "name": name}
    return {"apiVersion": VERSION, "kind": "ServiceImport", "metadata": metadata, **fields}


def additional(reply):
    return sorted(f"{rrset.name} {each}" for rrset in reply.additional for each in rrset)


async def test_a_reserve_keeps_its_own_name_under_a_tier_and_a_drain(cluster):
    async with Scene(cluster.scene.directory / "mesh") as scene:
        mesh = await start_mesh(scene, cluster.plane)
        app = Shop(await scene.namespace(cluster.plane, "app"))
        zone = {"domain": "app.svc.clusterset.local."}
        for peer, address in ((mesh.east, "10.1.0.1"), (mesh.west, "10.2.0.1")):
            await peer.put("app", app.derived_name("pg"), [address], hostnames={address: "pg-0"})
            await peer.export("app", "pg", type="Headless", annotations={QUALIFY: "true"})

        async def annotate(tiers):
            changes = {"metadata": {"annotations": {FAILOVER: tiers}}}
            await app.api.patch(await app.imported("pg"), changes)

        async def only_east_gets_traffic():
            await cluster.resolves("pg", "10.1.0.1", **zone)
            target = "0 100 8080 pg-0.east.pg.app.svc.clusterset.local."
            await cluster.resolves("_http._tcp.pg", target, kind="SRV", **zone)
            assert await cluster.records("pg-0.west.pg", **zone) == ("NOERROR", ["10.2.0.1"])
            assert await cluster.records("pg-0-west.west.pg", **zone) == NO_NAME

        await cluster.resolves("pg", "10.1.0.1", "10.2.0.1", **zone)
        await annotate("east > west")
        await only_east_gets_traffic()
        await annotate(None)
        await cluster.resolves("pg", "10.1.0.1", "10.2.0.1", **zone)
        await set_policy(app.api, "west", mode="Drained")
        await only_east_gets_traffic()


async def test_2000_endpoints_with_1000_ports_cost_no_more_than_their_answers(cluster):
    before = cluster.peak_mib()
    slices = slices_of("wide", many_endpoints(2000), ports=many_ports(1000))
    await cluster.create(service_import("wide"), *slices)
    for kind in ("A", "ANY"):
        assert len((await cluster.ask("wide", kind)).answer) == 2000
    assert len((await cluster.ask("pod-7.east.wide", "SRV")).answer) == 1000
    for name, tcp in itertools.product(("wide", "_p999._tcp.wide"), (True, False)):
        reply = await cluster.ask(name, "SRV", tcp)
        size = 65535 if tcp else 512
        assert reply.flags & Flag.TC
        assert size - 80 < len(reply.wire) <= size
    assert cluster.peak_mib() - before < 40


async def test_a_change_to_one_of_20000_endpoints_costs_the_work_of_its_slice(cluster):
    slices = slices_of("big", many_endpoints(20_000), each=500)
    _, first, *_ = await cluster.create(service_import("big"), *slices)
    reply = await cluster.ask("big")
    assert reply.flags & Flag.TC
    # Each slice has two of these networks, and a truncated answer favours none.
    assert len({address.split(".")[2] for address in outcome(reply)[1]}) == 80
    indexed, rendered = await cluster.work("index"), await cluster.work("render")
    changed = replace(first, endpoints=(endpoint("10.2.0.1", "new"), *first.endpoints[1:]))
    await cluster.plane.client.update(ENDPOINT_SLICES, changed)
    await cluster.resolves("new.east.big", "10.2.0.1")
    assert len((await cluster.ask("big")).answer) > 4000
    assert 500 <= await cluster.work("index") - indexed < 520
    assert 4000 < await cluster.work("render") - rendered < 4100  # those that fit in the answer
    assert await cluster.records("pod-0.east.big") == NO_NAME


async def test_spellings_options_and_unknown_names_take_no_room_in_the_cache(cluster):
    await cluster.create(service_import("spelt"), slice_of("spelt", "east", *many_endpoints(100)))
    await cluster.ask("spelt", tcp=False)
    size = await cluster.server.metric("clustermesh_sync_dns_cache_bytes")
    chance = random.Random(1)
    for number in range(50):
        name = "".join(chance.choice((each, each.upper())) for each in "spelt")
        payload, dnssec = chance.randint(512, 1232), chance.random() < 0.5
        reply = await cluster.ask(
            name,
            tcp=False,
            payload=payload,
            options=[dns.edns.CookieOption(chance.randbytes(8), b"")],
            pad=chance.choice([0, 128, 468]),
            want_dnssec=dnssec,
            flags=chance.choice([0, Flag.RD, Flag.CD, Flag.AD]),
        )
        assert {each.name.to_text() for each in reply.answer} == {f"{name}.{SHOP}"}
        assert payload - 16 < len(reply.wire) <= payload
        assert await cluster.records(f"ghost-{number}") == NO_NAME
        assert await cluster.records("spelt", 1000 + number) == NO_DATA
        assert await cluster.server.metric("clustermesh_sync_dns_cache_bytes") == size
        assert bool(reply.ednsflags) == dnssec


async def test_an_unnamed_port_has_an_srv_record_for_each_pod_with_its_address(cluster):
    pods = endpoint("10.1.0.1", "nats-0"), endpoint("10.1.0.2")
    ports = (EndpointPort("", 4222, "TCP"),)
    await cluster.create(
        service_import("nats"),
        slice_of("nats", "east", *pods, ports=ports),
        slice_of("nats", "west", endpoint("fd01:1::"), family="IPv6", ports=ports),
    )
    hosts = {"10-1-0-2.east": "10.1.0.2", "fd01-1--0.west": "fd01:1::", "nats-0.east": "10.1.0.1"}
    reply = await cluster.ask("nats", "SRV")
    assert outcome(reply) == ("NOERROR", [f"0 100 4222 {host}.nats.{SHOP}" for host in hosts])
    assert additional(reply) == [f"{host}.nats.{SHOP} {ip}" for host, ip in hosts.items()]


async def test_addresses_that_do_not_fit_beside_srv_records_do_not_truncate_them(cluster):
    await cluster.create(service_import("six"), slice_of("six", "east", *many_endpoints(6)))
    for tcp, addresses in ((False, 0), (True, 6)):
        reply = await cluster.ask("six", "SRV", tcp)
        assert (len(reply.answer), len(reply.additional)) == (6, addresses)
        assert not reply.flags & Flag.TC


async def test_a_pod_has_its_addresses_whatever_ports_its_slice_has(cluster):
    ports = {"east": (EndpointPort("web", 80),), "north": (EndpointPort("any"),), "west": ()}
    slices = [
        slice_of("web", name, endpoint(f"10.1.0.{number}", "web-0"), ports=ports[name])
        for number, name in enumerate(ports, 1)
    ]
    await cluster.create(service_import("web"), *slices)
    assert await cluster.records("web") == ("NOERROR", ["10.1.0.1", "10.1.0.2", "10.1.0.3"])
    assert await cluster.records("web-0.west.web") == ("NOERROR", ["10.1.0.3"])
    assert await cluster.records("web", "SRV") == ("NOERROR", [f"0 100 80 web-0.east.web.{SHOP}"])
    assert await cluster.records("_web._tcp.web") == ("NOERROR", ["10.1.0.1"])


async def test_only_the_families_of_the_import_are_answered(cluster):
    imported, *_ = await cluster.create(
        service_import("dual", families=("IPv4",)),
        slice_of("dual", "local", endpoint("10.9.0.1", "pod")),
        slice_of("dual", "local", endpoint("fd09::1", "pod"), family="IPv6"),
        slice_of("dual", "east", endpoint("10.1.0.1", "pod")),
        service_import("vip", "10.96.0.1", "fd00::1", families=("ipv6",)),
    )
    assert await cluster.records("dual") == ("NOERROR", ["10.1.0.1", "10.9.0.1"])
    for name, kind in (("dual", "AAAA"), ("pod.local.dual", "AAAA"), ("vip", "A")):
        assert await cluster.records(name, kind) == NO_DATA
    assert "fd09::1" not in str(await cluster.ask("dual", "SRV"))
    unlisted = replace(imported, spec=replace(imported.spec, ip_families=()))
    await cluster.plane.client.update(SERVICE_IMPORTS, unlisted)
    await cluster.resolves("dual", "fd09::1", kind="AAAA")


async def test_a_pod_that_its_source_does_not_call_ready_has_no_name(cluster):
    states = {
        "published": Conditions(True, False, True),  # as with publishNotReadyAddresses
        "unready": Conditions(False, False, False),
        "ending": Conditions(False, True, True),
        "unsaid": Conditions(terminating=True),
    }
    pods = [Endpoint((f"10.1.0.{n}",), states[name], name) for n, name in enumerate(states, 1)]
    await cluster.create(service_import("roll"), slice_of("roll", "east", *pods))
    for name in ("roll", "published.east.roll"):
        assert await cluster.records(name) == ("NOERROR", ["10.1.0.1"])
    for name in ("unready", "ending", "unsaid"):
        assert await cluster.records(f"{name}.east.roll") == NO_NAME


async def test_odd_slices_spoil_nothing_else(cluster):
    def relabelled(slice_, name, labels):
        return replace(slice_, metadata=replace(slice_.metadata, name=name, labels=labels))

    long = "x" * 63
    by_hand = slice_of("odd", "", endpoint("10.3.0.1", "vm"))
    await cluster.create(
        service_import("odd"),
        relabelled(by_hand, "no-cluster", {IMPORT_NAME_LABEL: "odd"}),
        relabelled(by_hand, "no-import", {IMPORT_NAME_LABEL: ""}),
        slice_of("odd", "Rack-1.EU", Endpoint(("10.3.0.2", "10.3.0.3"), hostname="vm")),
        slice_of("odd", "names", endpoint("db.example.com", "vm"), family="FQDN"),
        slice_of("odd", "empty", ports=()),
        service_import("vm.odd", "10.96.0.66"),
    )
    assert await cluster.records("odd") == ("NOERROR", ["10.3.0.1", "10.3.0.2", "10.3.0.3"])
    assert await cluster.records("vm.odd") == ("NOERROR", ["10.3.0.1"])
    assert await cluster.records("vm.rack-1.eu.odd") == ("NOERROR", ["10.3.0.2", "10.3.0.3"])
    assert await cluster.records("eu.odd") == NO_DATA
    assert await cluster.records("vm.names.odd") == NO_NAME

    # This Pod's name would have more than 253 characters.
    await cluster.scene.namespace(cluster.plane, long)
    await cluster.create(
        service_import(long, namespace=long),
        slice_of(long, long, endpoint("10.3.0.4", long), namespace=long),
    )
    zone = {"domain": f"{long}.svc.clusterset.local."}
    assert await cluster.records(long, **zone) == ("NOERROR", ["10.3.0.4"])
    assert await cluster.records(long, "SRV", **zone) == NO_DATA


async def test_an_import_that_is_being_deleted_resolves_until_it_is_gone(cluster):
    api, held = cluster.plane.api, service_import("held", "10.96.0.2")
    held = replace(held, metadata=replace(held.metadata, finalizers=("example.com/hold",)))
    await cluster.create(held)
    named = raw_import("held")
    await api.delete(await api.get(named))
    await cluster.create()
    assert await cluster.records("held") == ("NOERROR", ["10.96.0.2"])
    await api.patch(named, {"metadata": {"finalizers": None}})
    await eventually(lambda: cluster.records("held"), NO_NAME)


async def test_imports_that_a_laxer_crd_allows_spoil_nothing_else(cluster):
    api = cluster.plane.api
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    crd = await api.get(crd | {"metadata": {"name": f"serviceimports.{GROUP}"}})
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [each | {"schema": schema} for each in crd["spec"]["versions"]]
    await api.patch(crd, {"spec": {"versions": versions}})
    specs = {
        "unreadable": {"type": "ClusterSetIP", "ips": "10.96.0.3", "ports": [{"port": "http"}]},
        "portless": {"type": "ClusterSetIP", "ips": ["None", " 10.96.0.4"], "ipFamilies": ["IP"]},
        "lower": {"type": "headless", "ports": []},
    }
    for name, spec in specs.items():
        await eventually(partial(api.create, raw_import(name, spec=spec)))
    await api.create(raw_import("bare"))
    await cluster.create(slice_of("lower", "east", endpoint("10.3.0.5")))

    async def check():
        assert await cluster.records("portless") == ("NOERROR", ["10.96.0.4"])
        assert await cluster.records("lower") == ("NOERROR", ["10.3.0.5"])
        assert await cluster.records("bare") == NO_DATA

    await check()
    await cluster.server.restart()
    await cluster.server.wait_until_ready()
    await check()
