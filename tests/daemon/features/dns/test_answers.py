"""What each query is answered, without a socket."""

import itertools
import random

import dns.edns
import dns.flags
import dns.message
import dns.name
import dns.opcode
import pytest
from msgspec.structs import replace

from daemon.features.dns.messages import parse_slowly
from daemon.features.dns.responder import Responder
from daemon.features.dns.zone import Zone
from kube.cache.store import Store
from kube.types import EndpointSlice
from tests.daemon.features.dns.objects import (
    endpoint,
    many_endpoints,
    many_ports,
    outcome,
    service_import,
    slice_of,
)

SHOP = "shop.svc.clusterset.local."


class World:
    def __init__(self, **options):
        self.imports, self.slices, self._revisions = Store(), Store(), itertools.count(1)
        self.responder = Responder(Zone(self.imports, self.slices), lambda: True, **options)

    def put(self, *objects, deleted=False):
        for each in objects:
            meta = replace(each.metadata, resource_version=str(next(self._revisions)))
            store = self.slices if isinstance(each, EndpointSlice) else self.imports
            store.observe(replace(each, metadata=meta), deleted)

    def send(self, query, tcp=False):
        self.wire = self.responder.respond(query.to_wire(), tcp)
        reply = dns.message.from_wire(self.wire, one_rr_per_rrset=True)
        assert query.is_response(reply)
        assert not reply.flags & dns.flags.RA
        return reply

    def ask(self, name, kind="A", tcp=False, **options):
        name = name if name.endswith(".") else f"{name}.{SHOP}"
        return self.send(dns.message.make_query(name, kind, **options), tcp)


@pytest.fixture
def world():
    world = World()
    world.put(
        service_import("cart", "10.96.0.7", "fd00::7"),
        slice_of("cart", "east", endpoint("10.1.0.9", "cart-0")),
        service_import("db"),
        slice_of("db", "east", endpoint("10.1.0.1", "pg-0"), endpoint("10.1.0.2", "pg-1", False)),
        slice_of("db", "east", endpoint("fd01::1", "pg-0"), family="IPv6"),
        slice_of("db", "west", endpoint("10.2.0.1", "pg-0", True), endpoint("10.2.0.2")),
        service_import("idle"),
        service_import("odd", "nonsense", "10.96.0.8", ports=[("big", 70000, "TCP")]),
    )
    return world


PODS = [f"0 100 5432 {host}.db.{SHOP}" for host in ("10-2-0-2.west", "pg-0.east", "pg-0.west")]


@pytest.mark.parametrize(
    ("name", "kind", "records"),
    [
        ("cart", "A", ["10.96.0.7"]),
        ("cart", "AAAA", ["fd00::7"]),
        ("cart", "ANY", ["10.96.0.7"]),
        ("CaRt.SHOP.svc.ClusterSet.LOCAL.", "A", ["10.96.0.7"]),
        ("_http._tcp.cart", "SRV", [f"0 100 80 cart.{SHOP}"]),
        ("_quic._udp.cart", "SRV", [f"0 100 80 cart.{SHOP}"]),
        ("cart", "SRV", [f"0 100 80 cart.{SHOP}", f"0 100 81 cart.{SHOP}"]),
        ("_http._tcp.cart", "A", ["10.96.0.7"]),
        ("pg-0.east.db", "SRV", [f"0 100 5432 pg-0.east.db.{SHOP}"]),
        ("db", "A", ["10.1.0.1", "10.2.0.1", "10.2.0.2"]),
        ("db", "AAAA", ["fd01::1"]),
        ("pg-0.east.db", "A", ["10.1.0.1"]),
        ("pg-0.west.db", "A", ["10.2.0.1"]),
        ("10-2-0-2.west.db", "A", ["10.2.0.2"]),
        ("_pg._tcp.db", "SRV", PODS),
        ("db", "SRV", PODS),
        ("odd", "A", ["10.96.0.8"]),
        ("dns-version.clusterset.local.", "TXT", ['"1.0.0"']),
    ],
)
def test_a_name_has_the_records_of_the_specification(world, name, kind, records):
    for _ in ("rendered", "a cached answer", "a cached reply"):
        reply = world.ask(name, kind)
        assert outcome(reply) == ("NOERROR", records)
        assert reply.flags & dns.flags.AA
        assert reply.question[0].name.to_text().startswith(name)


@pytest.mark.parametrize(
    ("name", "kind", "code"),
    [
        *[(name, "A", "NOERROR") for name in ("east.db", "_tcp.cart", SHOP, "clusterset.local.")],
        ("svc.clusterset.local.", "A", "NOERROR"),
        ("cart", "MX", "NOERROR"),
        ("pg-0.west.db", "AAAA", "NOERROR"),
        ("odd", "SRV", "NOERROR"),
        *[(name, "A", "NXDOMAIN") for name in ("ghost", "idle", "east.cart", "cart-0.east.cart")],
        *[(name, "A", "NXDOMAIN") for name in ("pg-1.east.db", "pg-0-west.west.db", "*", r"\255")],
        ("other.svc.clusterset.local.", "A", "NXDOMAIN"),
        ("cart.shop.pod.clusterset.local.", "A", "NXDOMAIN"),
        ("_http._udp.cart", "SRV", "NXDOMAIN"),
    ],
)
def test_only_an_unknown_name_is_nxdomain_and_each_absence_has_the_soa(world, name, kind, code):
    reply = world.ask(name, kind)
    assert outcome(reply) == (code, [])
    ((soa,),) = reply.authority
    assert (reply.authority[0].name.to_text(), soa.minimum) == ("clusterset.local.", 5)


def test_what_is_not_a_plain_query_for_our_zone_is_turned_down(world):
    for name in ("example.com.", "cart.shop.svc.cluster.local.", "local.", "."):
        assert outcome(world.ask(name)) == ("REFUSED", [])
    assert outcome(world.ask("clusterset.local.", "AXFR", tcp=True)) == ("REFUSED", [])
    assert outcome(world.ask("cart", rdclass="CH")) == ("REFUSED", [])
    assert outcome(world.ask("cart", use_edns=1)) == ("BADVERS", [])
    notify = dns.message.make_query("clusterset.local.", "SOA")
    notify.set_opcode(dns.opcode.NOTIFY)
    assert outcome(world.send(notify)) == ("NOTIMP", [])
    assert outcome(world.send(dns.message.QueryMessage())) == ("FORMERR", [])
    world.ask("cart")
    assert world.responder.respond(world.wire, False) is None


def test_a_damaged_packet_gets_a_valid_reply_or_none(world):
    chance, codes = random.Random(1), set()
    whole = dns.message.make_query(f"db.{SHOP}", "SRV", use_edns=0).to_wire()
    for _ in range(3000):
        packet = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            packet[chance.randrange(len(packet))] = chance.randrange(256)
        wire = world.responder.respond(bytes(packet[: chance.randrange(3 * len(packet))]), False)
        codes.add(wire and dns.message.from_wire(wire).rcode().name)
    assert codes >= {None, "FORMERR", "NOTIMP", "REFUSED", "NXDOMAIN", "NOERROR"}


@pytest.mark.parametrize("edns", [{}, {"options": [dns.edns.CookieOption(b"12345678", b"")]}])
@pytest.mark.parametrize(("kind", "pods"), [("A", 28), ("A", 29), ("SRV", 2), ("SRV", 6)])
def test_any_packet_gets_the_same_reply_as_if_parsed_whole_and_uncached(
    kind, pods, edns, monkeypatch
):
    cached, uncached = World(), World(limit=0)
    for world in (cached, uncached):
        world.put(service_import("db"), slice_of("db", "east", *many_endpoints(pods)))
    whole = dns.message.make_query(f"db.{SHOP}", kind, id=1, **edns).to_wire()
    packets = [whole, whole + b"\0"]
    for options in ({"payload": 512}, {"pad": 4096}, {"pad": 4097}):
        packets.append(dns.message.make_query(f"db.{SHOP}", kind, **options).to_wire(max_size=5000))
    for at, byte in enumerate(whole):
        packets.append(whole[:at])
        for other in (0, 255, *(byte ^ 1 << bit for bit in range(8))):
            packets.append(whole[:at] + bytes([other]) + whole[at + 1 :])
    queries = 2 * list(itertools.product(packets, (False, True)))
    replies = [cached.responder.respond(*query) for query in queries]
    monkeypatch.setattr("daemon.features.dns.responder.parse", parse_slowly)
    for query, reply in zip(queries, replies, strict=True):
        assert reply == uncached.responder.respond(*query)
    assert cached.responder.size > uncached.responder.size == 0


@pytest.mark.parametrize("kind", ["A", "SRV"])
def test_a_large_answer_is_truncated_over_udp_and_whole_over_tcp(world, kind):
    world.put(service_import("big"), slice_of("big", "east", *many_endpoints(1000)))
    for payload, size in ((None, 512), (100, 512), (800, 800), (4096, 1232)):
        reply = world.ask("big", kind, payload=payload)
        assert reply.flags & dns.flags.TC
        assert size - 80 < len(world.wire) <= size
        assert reply.edns == (0 if payload else -1)
    reply = world.ask("big", kind, tcp=True)
    assert not reply.flags & dns.flags.TC
    assert len(set(outcome(reply)[1])) == 1000


def test_an_srv_target_is_not_compressed(world):
    ((record,),) = world.ask("_http._tcp.cart", "SRV").answer
    assert record.to_wire() in world.wire


def test_a_cached_reply_lasts_only_until_its_names_change(world):
    def seen():
        names = ("new.team.svc.clusterset.local.", "team.svc.clusterset.local.")
        return [outcome(world.ask(name)) for name in names]

    absent, empty = ("NXDOMAIN", []), ("NOERROR", [])
    assert seen() == [absent, absent]
    world.put(headless := service_import("new", namespace="team"))
    assert seen() == [absent, empty]
    world.put(slice_ := slice_of("new", "east", endpoint("10.1.0.1"), namespace="team"))
    assert seen() == [("NOERROR", ["10.1.0.1"]), empty]
    world.put(slice_, deleted=True)
    assert seen() == [absent, empty]
    world.put(service_import("new", "10.96.0.9", namespace="team"))
    assert seen() == [("NOERROR", ["10.96.0.9"]), empty]
    world.put(headless, deleted=True)
    assert seen() == [absent, absent]


def test_the_cache_stays_within_its_limit():
    world = World(limit=10_000)
    world.put(service_import("big"), slice_of("big", "east", *many_endpoints(1000)))
    for number in range(200):
        world.ask(f"pod-{number}.east.big")
        world.ask(f"pod-{number}.east.big")
    assert 7_000 < world.responder.size <= 10_000
    assert len(world.ask("big", tcp=True).answer) == 1000
    assert world.responder.size <= 10_000


def test_an_endpoint_in_two_slices_is_answered_once_and_outlives_either(world):
    twin = slice_of("db", "west", endpoint("10.2.0.1", "pg-0"), number=1)
    for deleted in (False, True):
        world.put(twin, deleted=deleted)
        assert outcome(world.ask("pg-0.west.db")) == ("NOERROR", ["10.2.0.1"])
        assert outcome(world.ask("db", "SRV")) == ("NOERROR", PODS)


def test_after_any_changes_it_answers_as_a_new_server_would():
    chance, world, objects = random.Random(1), World(), {}
    hosts = [f"pod-{number}.{cluster}.db" for number in range(3) for cluster in ("east", "west")]
    names = ["db", "east.db", "_tcp.db", "_p0._tcp.db", "_p1._tcp.db", SHOP, *hosts]

    def any_object():
        if chance.random() < 0.25:
            families = chance.choice([(), ("IPv4",), ("IPv6",)])
            return service_import("db", *chance.choice([[], [], ["10.96.0.1"]]), families=families)
        family, prefix = chance.choice([("IPv4", "10.1.0."), ("IPv6", "fd01::")])
        pods = [
            endpoint(f"{prefix}{chance.randint(1, 4)}", f"pod-{number}", chance.random() < 0.7)
            for number in chance.sample(range(3), chance.randint(0, 3))
        ]
        cluster, ports = chance.choice(["east", "west"]), many_ports(chance.randint(0, 2))
        return slice_of("db", cluster, *pods, family=family, ports=ports)

    def replies(world):
        queries = itertools.product(wires, (False, True, False))
        return [world.responder.respond(*each) for each in queries]

    wires = [
        dns.message.make_query(dns.name.from_text(name, dns.name.from_text(SHOP)), kind).to_wire()
        for name in names
        for kind in ("A", "AAAA", "SRV")
    ]
    for _ in range(100):
        changed, deleted = any_object(), chance.random() < 0.2
        world.put(changed, deleted=deleted)
        objects[changed.metadata.name] = None if deleted else changed
        fresh = World()
        fresh.put(*filter(None, objects.values()))
        assert replies(world) == replies(fresh)
