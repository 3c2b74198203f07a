"""What keeps one peer from delaying another: pacing, unwanted records and listeners."""

import asyncio

from structlog.testing import capture_logs

from clustermesh.formats.keyspace import ClusterConfig
from clustermesh.formats.records import MAX_BACKENDS, Backend, with_gains
from clustermesh.formats.service_format import service_steps
from clustermesh.read.store.decoding import decode_newly_wanted, read
from clustermesh.read.store.listeners import Listeners
from clustermesh.read.store.pacing import Pace, wait_to_announce
from clustermesh.read.store.view_writer import ViewWriter
from lab.waiting import background
from tests.support.mesh.encoded import Table, service_value
from tests.support.waits import eventually

CART, KEY = ("shop", "cart"), b"shop/cart"


def addresses(record):
    return [backend.address for backend in record.backends]


async def test_short_work_goes_ahead_of_any_amount_of_long_work():
    done = []

    def until_short_is_done():
        while not done:
            yield

    long = [asyncio.create_task(Pace().run(until_short_is_done())) for _ in range(5)]
    await asyncio.sleep(0)
    done.append(await Pace().run(service_steps("east", CART, service_value(), None)))
    assert not any(task.done() for task in long)
    await asyncio.gather(*long)


async def test_the_loop_runs_between_the_announcements_of_two_large_peers():
    order = []

    async def announce():
        await wait_to_announce(1000)
        order.append("peer")
        asyncio.get_running_loop().call_soon(order.append, "other work")

    await asyncio.gather(announce(), announce())
    assert order[:3] == ["peer", "other work", "peer"]


async def test_a_service_may_be_incomplete_from_when_it_is_wanted_until_it_is_decoded():
    wanted, heard = set(), []
    peer = ViewWriter("east", Listeners(service=[lambda *arguments: heard.append(arguments)]))
    table = Table("east", ClusterConfig(7), wanted.__contains__)
    table.put(KEY, service_value())
    wanted.add(CART)  # during the listing
    peer.listed(table, 0)
    assert (table.service(CART), table.may_be_incomplete(CART)) == (None, True)
    heard.clear()
    async with background(decode_newly_wanted(peer)):
        await eventually(lambda: heard, [("east", CART, False)])
    assert (addresses(table.service(CART)), table.may_be_incomplete(CART)) == (["10.0.0.1"], False)


async def test_an_unwanted_record_loses_nothing_while_its_peer_is_stale():
    table = Table("east", ClusterConfig(7), lambda _: False)
    table.put(KEY, service_value())
    table.put(KEY, service_value(["10.0.0.2"]), gains_only=True)
    assert addresses(await read(table.entries(CART))) == ["10.0.0.1", "10.0.0.2"]
    listed = Table("east", table.config)
    listed.put(KEY, service_value(["10.0.0.2"]), earlier=table)
    assert addresses(listed.service(CART)) == ["10.0.0.2"]


def test_at_the_limit_known_backends_still_change_and_new_ones_wait():
    old = [Backend(str(n)) for n in range(MAX_BACKENDS)]
    unready = Backend("0", ready=False)
    assert with_gains(old, [Backend("new"), unready]) == (unready, *old[1:])


def test_a_failing_listener_costs_no_update():
    def fail(*_):
        raise KeyError

    heard = []
    both = [fail, lambda *arguments: heard.append(arguments)]
    listeners = Listeners(both, both, both)
    table = Table("east", ClusterConfig(7))
    table.put(KEY, service_value())
    with capture_logs() as logs:
        ViewWriter("east", listeners).listed(table, 0)
        listeners.peer_list_changed()
    assert heard == [("east", CART, False), ("east",), ()]
    errors = [line["event"] for line in logs if line["log_level"] == "error"]
    assert errors == ["a listener failed"] * 3
