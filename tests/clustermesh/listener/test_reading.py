"""What an admitted peer can do with a real etcd through the listener."""

import asyncio

import grpc
import pytest
from aetcd import rpc
from hyperframe.frame import SettingsFrame, WindowUpdateFrame

from clustermesh.etcd import Span
from clustermesh.etcd.errors import DeniedError
from clustermesh.listener import limits
from clustermesh.listener.stats import Reason
from lab.errors import LabError
from lab.host import tools
from lab.host.ports import LOOPBACK
from lab.host.process import Process, output_of
from lab.waiting import background
from tests.clustermesh.listener import wire
from tests.support.waits import eventually

pytestmark = pytest.mark.servers

LARGE = bytes(500_000)


async def put(site, key, value=b"value", **options):
    request = rpc.PutRequest(key=key.encode(), value=value, **options)
    return (await site.admin.call(site.admin.kv.Put, request)).header.revision


async def test_our_reader_lists_reads_and_watches(site):
    admin, reader = site.admin, await site.reader()
    lease = (await admin.call(admin.leases.LeaseGrant, rpc.LeaseGrantRequest(TTL=600))).ID
    for number in range(10):
        await put(site, f"list/{number}", LARGE, lease=lease)
    pages = [page async for _, page in reader.pages(Span.prefix("list/"))]
    assert [kv.value for page in pages for kv in page] == [LARGE] * 10
    assert list(await reader.read(Span.key("list/1"), Span.key("none"))) == [b"list/1"]
    assert (await reader.lease_left(lease))[1] == 600
    async with background(reader.serve()):
        with reader.inbox() as inbox:
            await inbox.watch(Span.prefix("list/"))
            revision = await put(site, "list/new", LARGE)
            assert [each.kv.value for each in await inbox.take(30)] == [LARGE]
    assert await reader.last_put(Span.prefix("list/")) == revision
    assert not site.refusals()


async def test_etcds_go_client_which_cilium_uses_can_list_and_watch_but_not_write(site, tmp_path):
    files = site.config().credentials
    etcdctl = [
        str(await tools.program("etcdctl")),
        f"--endpoints=https://{LOOPBACK}:{site.port}",
        *(f"--cert={files.cert}", f"--key={files.key}", "--insecure-skip-tls-verify"),
        *("--dial-timeout=60s", "--command-timeout=60s"),
    ]
    revision = await put(site, "go/a")
    listed = await output_of(*etcdctl, "get", "go/", "--prefix", "--order=ASCEND", "--limit=9")
    assert listed.split() == ["go/a", "value"]
    watch = [*etcdctl, "watch", "go/", "--prefix", f"--rev={revision}"]
    async with Process("etcdctl", watch, tmp_path / "watch.log") as watcher:
        await put(site, "go/b", b"v" * 500_000 + b"end")
        await watcher.until(lambda: "vend" in watcher.output(), "it printed the change")
    assert not site.refusals()
    with pytest.raises(LabError, match="a peer can only read"):
        await output_of(*etcdctl, "del", "go/a")


async def test_more_calls_than_the_streams_and_the_windows_hold_are_all_answered(site):
    reader, span = await site.reader(), Span.key("k" * 1000)
    assert await asyncio.gather(*(reader.count(span) for _ in range(100))) == [0] * 100
    assert not site.refusals()


async def test_every_other_method_of_etcd_is_denied_and_the_peers_watch_goes_on(site):
    channel, revision = await site.channel(), await put(site, "before")
    watch = rpc.WatchStub(channel).Watch()
    await watch.write(rpc.WatchRequest(create_request=rpc.WatchCreateRequest(key=b"after")))
    assert (await watch.read()).created
    services = rpc.RangeRequest.DESCRIPTOR.file.services_by_name.values()
    paths = {f"/{each.full_name}/{method.name}" for each in services for method in each.methods}
    others = paths - {wire.RANGE, wire.WATCH, wire.TIME_TO_LIVE}
    assert {wire.PUT, "/etcdserverpb.KV/Compact", "/etcdserverpb.Auth/AuthEnable"} < others
    bodies = {wire.PUT: wire.WRITE.request_put, wire.TXN: rpc.TxnRequest(success=[wire.WRITE])}
    for path in sorted(others):
        with pytest.raises(grpc.aio.AioRpcError) as caught:
            await channel.unary_unary(path)(bodies.get(path, wire.A_RANGE).SerializeToString())
        assert caught.value.code() is grpc.StatusCode.PERMISSION_DENIED, path
    assert await put(site, "after") == revision + 1
    assert (await watch.read()).events[0].kv.key == b"after"
    assert site.refusals() == {Reason.NOT_A_READ: len(others)}


async def test_our_client_sees_a_refused_write_as_denied(site):
    reader = await site.reader()
    with pytest.raises(DeniedError):
        await reader.call(reader.kv.Put, wire.WRITE.request_put)
    assert await reader.count(Span.key("written")) == 0


async def test_a_watch_over_the_limit_ends_its_stream_with_the_cause(site, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WATCHES", 1)
    watch = rpc.WatchStub(await site.channel()).Watch()
    request = rpc.WatchRequest(create_request=rpc.WatchCreateRequest(key=b"key"))
    await watch.write(request)
    assert (await watch.read()).created
    await watch.write(request)
    assert await watch.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert await watch.details() == "the connection has over 1 watches"


async def test_a_stalled_reader_holds_up_nobody_and_fills_no_buffer(site):
    _, stalled = await site.tls(site.certificate("north"))
    stalled.transport.pause_reading()
    most = 2**30
    stalled.write(wire.GREETING + WindowUpdateFrame(0, most).serialize())
    stalled.write(SettingsFrame(settings={SettingsFrame.INITIAL_WINDOW_SIZE: most}).serialize())
    first = await put(site, "stall")
    stalled.write(wire.headers(1, wire.WATCH) + wire.watch(1, key=b"stall", start_revision=first))
    reader = await site.reader()
    async with background(reader.serve()):
        with reader.inbox() as inbox:
            await inbox.watch(Span.key("stall"))
            for _ in range(24):
                revision = await put(site, "stall", LARGE)
                assert (await inbox.take(30))[-1].kv.mod_revision == revision
    (client,) = (each for each in site.listener._admitted if each.peer == "north")
    assert 0 < client.transport.get_write_buffer_size() < 3 * limits.MAX_UNSENT_BYTES


async def test_a_silent_peer_is_closed_and_one_that_answers_pings_is_not(site, monkeypatch):
    monkeypatch.setattr(limits, "CHECK_SECONDS", 2)
    reader = await site.reader()
    async with background(reader.serve()):
        incoming, silent = await site.tls(site.certificate("north"))
        silent.write(wire.GREETING)
        assert b"did not answer a ping" in await incoming.read()
        await eventually(lambda: site.stats.connections, {"west": 1, "north": 0})
    assert site.refusals() == {Reason.STALLED: 1}


async def test_a_peer_over_its_rate_waits_and_others_do_not(site, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_BYTES_BURST", 5000)
    monkeypatch.setattr(limits, "REQUEST_BYTES_PER_SECOND", 1)
    west, north = await site.reader(), await site.reader(site.certificate("north"))
    waiting = asyncio.ensure_future(west.count(Span.key("k" * 6000)))
    for _ in range(5):
        assert await north.count(Span.key("k")) == 0
    assert not waiting.done()
    waiting.cancel()
