"""Replies are put together from parts that dnspython rendered. It must read back what we meant."""

import ipaddress
import random
import string

import dns.message
import pytest
from dns.flags import Flag

from daemon.features.dns.messages import parse, parse_slowly
from kube.types import EndpointPort
from tests.daemon.features.dns.objects import endpoint, outcome, service_import, slice_of
from tests.daemon.features.dns.test_answers import SHOP, World


def any_label(chance):
    size = chance.choice([1, 2, 45, 48, 63, chance.randint(1, 63)])  # 45 and 48 are "-" and "0"
    return "".join(chance.choices(string.ascii_lowercase + string.digits + "-", k=size))


def records_of(section):
    return sorted((each.name.to_text().lower(), each.ttl, each[0].to_text()) for each in section)


@pytest.mark.parametrize("seed", range(30))
def test_dnspython_reads_any_records_back_from_any_form_of_query(seed):
    chance, world = random.Random(seed), World()
    service, cluster, port = any_label(chance), any_label(chance), chance.randint(1, 65535)
    family, kind, size = chance.choice([("IPv4", "A", 4), ("IPv6", "AAAA", 16)])
    pods = {
        any_label(chance): str(ipaddress.ip_address(chance.randbytes(size)))
        for _ in range(chance.choice([1, 3, 40]))
    }
    endpoints = [endpoint(address, host) for host, address in pods.items()]
    ports = (EndpointPort("pg", port, "TCP"),)
    world.put(
        service_import(service), slice_of(service, cluster, *endpoints, family=family, ports=ports)
    )
    hosts = {f"{host}.{cluster}.{service}.{SHOP}": address for host, address in pods.items()}
    host = chance.choice(list(hosts))
    for name, rdtype, data in (
        (host, kind, [hosts[host]]),
        (f"{service}.{SHOP}", kind, list(hosts.values())),
        (f"_pg._tcp.{service}.{SHOP}", "SRV", [f"0 100 {port} {each}" for each in hosts]),
    ):
        for tcp in (True, False, False):
            spelt = "".join(chance.choice((each, each.upper())) for each in name)
            flags = chance.choice([0, Flag.RD, Flag.CD | Flag.RD, Flag.AD])
            edns = {"payload": chance.randrange(2000), "want_dnssec": chance.random() < 0.5}
            edns = chance.choice([{}, edns])
            query = dns.message.make_query(spelt, rdtype, id=seed << 8, flags=flags, **edns)
            reply = world.send(query, tcp)

            assert reply.question[0].name.to_text() == spelt
            assert reply.flags & ~Flag.TC == Flag.QR | Flag.AA | flags & ~Flag.AD
            assert (reply.edns, reply.ednsflags) == (query.edns, query.ednsflags)
            assert tcp or len(world.wire) <= min(max(query.payload, 512), 1232)
            whole, found = sorted((name, 5, each) for each in data), records_of(reply.answer)
            assert set(found) < set(whole) if reply.flags & Flag.TC else found == whole
            if tcp and rdtype == "SRV":
                assert records_of(reply.additional) == sorted((k, 5, v) for k, v in hosts.items())


def test_any_name_is_parsed_as_dnspython_parses_it():
    chance, refusals = random.Random(1), set()
    plain = dns.message.make_query(".", "A", id=1).to_wire()
    zone = b"\x0aclusterset\x05local"
    for _ in range(3000):
        sizes = chance.choices([1, 10, 43, 44, 45, 46, 63, 63, 63, 64], k=chance.randrange(6))
        name = b"".join(bytes([size]) + chance.randbytes(size) for size in sizes)
        name += chance.choice([zone, zone.upper(), b"\x11" + zone, zone + zone, zone[:-1], b""])
        packet = plain[:12] + name + chance.choice([b"\0", b"\0", b"\xc0\x0c"]) + plain[13:]
        query = parse(packet)
        assert query == parse_slowly(packet)
        refusals.add(query.form.refusal and query.form.refusal.name)
    assert refusals == {None, "FORMERR", "REFUSED"}


@pytest.mark.parametrize(("size", "code"), [(255, "NXDOMAIN"), (256, "FORMERR")])
def test_a_name_has_at_most_255_bytes(size, code):
    plain = dns.message.make_query("clusterset.local", "A").to_wire()
    labels = b"".join(bytes([each]) + b"x" * each for each in (63, 63, 63, size - 211))
    reply = World().responder.respond(plain[:12] + labels + plain[12:], False)
    assert outcome(dns.message.from_wire(reply)) == (code, [])


@pytest.mark.parametrize("size", [62, 63, 300])
def test_a_port_whose_name_is_too_long_for_a_label_spoils_nothing(size):
    world = World()
    world.put(service_import("cart", "10.96.0.7", ports=[("p" * size, 80, "TCP")]))
    assert outcome(world.ask("cart", "SRV")) == ("NOERROR", [f"0 100 80 cart.{SHOP}"])
    code, _ = outcome(world.ask(f"_{'p' * 62}._tcp.cart", "SRV"))
    assert code == ("NOERROR" if size == 62 else "NXDOMAIN")


def test_a_label_that_spells_our_zone_is_not_in_it():
    assert outcome(World().ask(r"x\010clusterset.local.")) == ("REFUSED", [])
