"""How much work an answer or a change takes, counted in function calls."""

import cProfile
import pstats
from pathlib import Path

import dns.edns
import dns.message
import pytest

from tests.daemon.features.dns.objects import (
    endpoint,
    many_endpoints,
    many_ports,
    service_import,
    slice_of,
    slices_of,
)
from tests.daemon.features.dns.test_answers import SHOP, World


def calls(function, *arguments):
    with cProfile.Profile() as profile:
        function(*arguments)
    return pstats.Stats(profile).total_calls


def world_of(endpoints, **options):
    world = World()
    world.put(service_import("big"), *slices_of("big", many_endpoints(endpoints), **options))
    return world


def packet(name, kind="A", **options):
    return dns.message.make_query(f"{name}.{SHOP}", kind, **options).to_wire(max_size=4096)


@pytest.mark.parametrize("tcp", [False, True])
@pytest.mark.parametrize("kind", ["A", "SRV"])
def test_a_change_and_the_next_answer_cost_no_more_in_a_larger_service(kind, tcp):
    def cost(endpoints):
        world, query = world_of(endpoints), packet("big", kind)
        world.responder.respond(query, tcp)
        changed = slice_of("big", "east", endpoint("10.2.0.1", "new"), *many_endpoints(100)[1:])
        return calls(world.put, changed) + calls(world.responder.respond, query, tcp)

    assert cost(15_000) < 1.5 * cost(5_000)


@pytest.mark.parametrize(("name", "kind"), [("big", "A"), ("big", "ANY"), ("_p0._tcp.big", "SRV")])
def test_ports_that_are_not_asked_for_cost_an_answer_nothing(name, kind):
    def cost(ports):
        return calls(world_of(200, ports=many_ports(ports)).responder.respond, query, True)

    query = packet(name, kind)
    cost(1)  # renders the records
    assert cost(200) < 1.1 * cost(1)


def test_a_change_leaves_the_answers_of_other_slices_cached():
    world, query = world_of(200), packet("pod-150.east.big")
    for _ in ("the answer", "the reply"):
        world.responder.respond(query, False)
    cached = calls(world.responder.respond, query, False)
    world.put(slice_of("big", "east"))
    assert calls(world.responder.respond, query, False) == cached


@pytest.mark.parametrize("tcp", [False, True])
@pytest.mark.parametrize("kind", ["A", "AAAA", "SRV"])
def test_a_name_that_was_never_asked_for_does_not_call_dnspython(kind, tcp):
    respond = world_of(10).responder.respond
    respond(packet("pod-1.east.big", kind, use_edns=0), tcp)
    query = packet("pod-2.east.big", kind, use_edns=0)
    with cProfile.Profile() as profile:
        respond(query, tcp)
    library = Path(dns.__file__).parent
    assert not [each for each in pstats.Stats(profile).stats if library in Path(each[0]).parents]


@pytest.mark.parametrize("tcp", [False, True])
def test_a_packet_that_comes_again_and_again_is_not_parsed(tcp):
    respond = world_of(3).responder.respond
    for _ in ("the answer", "the reply"):
        respond(packet("big", use_edns=0), tcp)
    assert calls(respond, packet("big", use_edns=0), tcp) < 6


def test_no_spelling_or_option_makes_an_answer_cost_more():
    respond = world_of(1000).responder.respond
    plain = packet("big", use_edns=0)
    respond(plain, True)
    options = [dns.edns.GenericOption(65001, b"")] * 200
    for variant in (
        packet("bIG", use_edns=0),
        packet("big", options=[dns.edns.CookieOption(b"12345678", b"")]),
        packet("big", options=options),
        packet("big", use_edns=0, pad=1500),
    ):
        assert calls(respond, variant, True) == calls(respond, plain, True)
    other_form = packet("big", payload=1400, flags=0)
    respond(other_form, True)  # parses it
    assert calls(respond, other_form, True) == calls(respond, plain, True)


@pytest.mark.parametrize(
    ("first", "again"),
    [
        ({}, {}),
        ({"use_edns": 0}, {"options": [dns.edns.CookieOption(b"12345678", b"")]}),
        ({"use_edns": 0}, {"use_edns": 0, "pad": 468}),
    ],
)
def test_a_small_answer_is_repeated_in_few_calls_and_no_more_room(first, again):
    responder = world_of(3).responder
    responder.respond(packet("big", **first), False)
    size = responder.size
    assert calls(responder.respond, packet("BiG", **again), False) < 35
    assert responder.size == size
    assert responder.counts == {(False, "NOERROR"): 2}
