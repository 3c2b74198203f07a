"""The API through grpcurl, and the commands' tables, formats and streams."""

import asyncio
import json
import signal

import grpc
import pytest
import yaml

from daemon.debug.v1 import debug_pb2 as pb
from daemon.debug.v1.debug_pb2_grpc import DebugServiceStub
from tests.support.debug_api import (
    SERVICE,
    call,
    cli,
    data,
    grpcurl,
    start_watch,
    table,
    until_exit,
    until_verdict,
)
from tests.support.waits import eventually


async def test_reflection_and_health_answer(mesh):
    assert SERVICE in (await grpcurl(mesh.daemon, "list"))[1].split()
    for name in ("", SERVICE):
        check = "grpc.health.v1.Health/Check"
        _, output = await grpcurl(mesh.daemon, check, request={"service": name})
        assert json.loads(output) == {"status": "SERVING"}


async def test_the_daemons_own_environment_serves_the_commands(mesh, monkeypatch):
    port = mesh.daemon.debug_address.rpartition(":")[2]
    monkeypatch.setenv("CLUSTERMESH_SYNC_DEBUG_ADDRESS", f":{port}")
    assert (await data(None, "status"))["replica"]["clusterName"] == "local"


async def test_clusters_are_listed_with_their_state_and_counts(mesh, namespace):
    async def west():
        clusters = (await call(mesh.daemon, "ListClusters"))["clusters"]
        assert [(c["name"], c["state"], c["format"], c.get("cached")) for c in clusters] == [
            ("east", "ready", "services", None),
            ("north", "ready", "services", True),
            ("south", "ready", "endpointslices", None),
            ("west", "ready", "services", None),
        ]
        assert "last_contact_time" in clusters[3]
        counts = "services", "backends", "rejected_records", "revision"
        return [int(clusters[3].get(name, 0)) for name in counts]

    services, backends, rejected, _ = await west()
    await mesh.west.put(namespace.name, "db", ["10.2.0.1", "10.2.0.2"])
    revision = await mesh.west.etcd.admin.put(mesh.west.key(namespace.name, "bad"), "[]")
    await eventually(west, [services + 1, backends + 2, rejected + 1, revision])
    rows = table((await cli(mesh.daemon, "status")).stdout)
    west_row = ["west", "ready", "not", "probed", "services", str(services + 1), str(backends + 2)]
    assert west_row in [row[:7] for row in rows]


async def test_pages_skip_and_repeat_nothing_while_records_change(mesh, namespace):
    names = [f"s{number}" for number in range(5)]
    await mesh.east.put_many(mesh.east.record(namespace.name, name) for name in names)
    await mesh.west.put(namespace.name, "s2")
    request = {"filter": {"namespace": namespace.name}, "page_size": 4}

    async def listed(*flags):
        answer = await data(mesh.daemon, "services", "-n", namespace.name, *flags)
        return [(each["name"], each["cluster"]) for each in answer["services"]]

    everything = sorted([("s2", "west"), *((name, "east") for name in names)])
    await eventually(listed, everything)
    assert await listed("--cluster=west") == [("s2", "west")]
    first = await call(mesh.daemon, "ListServices", **request)
    await mesh.east.delete(namespace.name, "s0")
    await eventually(listed, everything[1:])
    last = await call(mesh.daemon, "ListServices", **request, page_token=first["next_page_token"])
    assert [(s["name"], s["cluster"]) for s in first["services"] + last["services"]] == everything
    assert "next_page_token" not in last


async def test_the_command_fetches_every_page(mesh, namespace, monkeypatch):
    monkeypatch.setattr("daemon.cli.ask.services._PAGE_SIZE", 2)
    for number in range(5):
        await mesh.east.put_raw(mesh.east.key(namespace.name, f"s{number}"), b"\x1b[2J")

    async def keys():
        result = await cli(mesh.daemon, "services", "--rejected", "-n", namespace.name)
        return [row[1] for row in table(result.stdout)[1:]]

    await eventually(keys, [f"{namespace.name}/s{number}" for number in range(5)])
    answer = await call(mesh.daemon, "ListRejectedRecords", filter={"namespace": namespace.name})
    assert all(record["reason"] for record in answer["records"])


async def test_a_service_is_shown_in_every_form(mesh, namespace, db):
    details = {"hostnames": {"10.1.0.1": "db-0"}, "zones": {"10.1.0.1": "a"}}
    await mesh.east.put(namespace.name, "db", ["10.1.0.1", "::1"], **details)
    await mesh.west.put(namespace.name, "web", ["10.2.0.1"])
    await namespace.service("db")
    await namespace.wait_for("db", ["10.1.0.1"])
    await until_exit(mesh.daemon, 0, "diff", db)  # The daemon may learn of its write after we do.
    await until_exit(mesh.daemon, 0, "services", f"{namespace.name}/web")

    assert table((await cli(mesh.daemon, "services", "-n", namespace.name)).stdout) == [
        ["NAMESPACE", "NAME", "CLUSTER", "READY", "DROPPED", "ENDPOINTS", "SLICES", "STATUS"],
        [namespace.name, "db", "east", "1/1", "1", "1", "1", "ForbiddenAddress"],
        [namespace.name, "web", "west", "1/1", "0", "0", "0", "NoLocalService"],
    ]
    rows = table((await cli(mesh.daemon, "services", db)).stdout)
    assert rows[1] == ["east", "10.1.0.1", "ready", "http:8080/TCP", "db-0", "a"]
    assert rows[4][:3] == ["east", "::1", "ForbiddenAddress"]
    for command in ("services", "explain", "diff"):
        as_yaml = yaml.safe_load((await cli(mesh.daemon, command, db, "-o", "yaml")).stdout)
        assert as_yaml == await data(mesh.daemon, command, db)
    assert "Left out on purpose: 1 backend" in (await cli(mesh.daemon, "diff", db)).stdout

    name = {"namespace": namespace.name, "name": "db"}
    [record] = (await call(mesh.daemon, "GetService", **name))["records"]
    assert record["backends"][0]["ports"] == [{"name": "http", "number": 8080, "protocol": "TCP"}]
    explained = await call(mesh.daemon, "ExplainService", **name)
    assert explained["verdict"]["reason"] == "ForbiddenAddress"
    summary = (await call(mesh.daemon, "Diff", filter=name))["summary"]
    assert (summary["result"], summary["compared_pairs"]) == ("DIFF_RESULT_EQUAL", 1)
    assert (await cli(mesh.daemon, "services", f"{namespace.name}/none")).exit_code == 1


@pytest.mark.parametrize(
    ("method", "body", "code"),
    [
        ("GetService", {"namespace": "shop"}, "InvalidArgument"),
        ("GetService", {"namespace": "shop", "name": "none"}, "NotFound"),
        ("ExplainService", {"namespace": "shop", "name": "a,b!=c\x1b"}, "InvalidArgument"),
        ("ListServices", {"page_token": "é"}, "InvalidArgument"),
        ("ListRejectedRecords", {"page_token": "WzFd"}, "InvalidArgument"),
        ("Diff", {"filter": {"cluster": "none"}}, "InvalidArgument"),
        ("Watch", {"filter": {"namespace": "Shop"}}, "InvalidArgument"),
    ],
)
async def test_a_bad_request_gets_a_clear_status(mesh, method, body, code):
    status, output = await grpcurl(mesh.daemon, f"{SERVICE}/{method}", request=body)
    assert status != 0
    assert f"Code: {code}" in output
    assert "\x1b" not in output
    assert "Traceback" not in mesh.daemon.output()


async def test_watch_prints_each_change_and_its_write(mesh, scene, namespace, db):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    await until_verdict(mesh.daemon, db, "Synced")
    text, lines = await asyncio.gather(
        start_watch(scene, mesh.daemon, db, "--cluster=east"),
        start_watch(scene, mesh.daemon, db, "--cluster=east", "-o", "json", name="json"),
    )
    await mesh.west.put(namespace.name, "db", ["10.2.0.1"])
    await mesh.east.put(namespace.name, "other", ["10.1.0.9"])
    await mesh.east.put(namespace.name, "db", ["10.1.0.2"])
    await text.until(lambda: "updated" in text.output(), "it showed the write")
    await mesh.east.put_raw(mesh.east.key(namespace.name, "db"), b"{")
    await text.until(lambda: "rejected" in text.output(), "it showed the rejection")
    await mesh.east.delete(namespace.name, "db")
    for watch in (text, lines):
        await eventually(lambda: watch.output().count("10.1.0.2"), 4)  # noqa: B023
        watch.send(signal.SIGINT)
        assert await watch.wait() == 0

    rows = [row[1:6] for row in table(text.output())[1:]]
    assert rows.pop(3)[:3] == ["rejected", "east", db]
    assert rows == [
        ["cluster", "east", "-", "ready"],
        ["remote", "east", db, "+10.1.0.2", "-10.1.0.1"],
        ["wrote", "east", db, "+10.1.0.2", "-10.1.0.1"],
        ["remote", "east", db, "-10.1.0.2", "(deleted)"],
        ["wrote", "east", db, "-10.1.0.2", "(1"],
    ]
    events = [json.loads(line) for line in lines.output().splitlines()]
    assert events[1]["record"]["added"] == events[2]["write"]["added"] == ["10.1.0.2"]
    assert events[2]["write"]["delaySeconds"] > 0


async def test_a_slow_reader_is_dropped_and_a_quick_one_misses_nothing(mesh, namespace):
    request = pb.WatchRequest(filter=pb.Filter(namespace=namespace.name))
    # A small window, so that the stream backs up after little data.
    small = [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]
    async with (
        grpc.aio.insecure_channel(mesh.daemon.debug_address, small) as slow_channel,
        grpc.aio.insecure_channel(mesh.daemon.debug_address) as quick_channel,
    ):
        slow = DebugServiceStub(slow_channel).Watch(request)
        quick = DebugServiceStub(quick_channel).Watch(request)
        await slow.read()
        await quick.read()
        addresses = [f"10.1.{n // 250}.{n % 250 + 1}" for n in range(1000)]
        for number in range(30):
            await mesh.east.put(namespace.name, f"s{number}", addresses)
            [event] = (await quick.read()).events
            assert (event.name, len(event.record.added)) == (f"s{number}", 1000)

        await mesh.daemon.wait_for_log("dropped a slow reader")
        while await _read_or_none(slow):
            pass
        assert await slow.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
        await mesh.east.delete(namespace.name, "s0")
        assert (await quick.read()).events[0].record.deleted
    assert "Traceback" not in mesh.daemon.output()


async def _read_or_none(stream):
    try:
        return await stream.read()
    except grpc.aio.AioRpcError:
        return None
