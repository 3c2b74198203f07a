"""What the commands and the probes say of the replica itself."""

import socket
from functools import partial

import psutil

from lab.host.ports import LOOPBACK, free_port
from tests.support.debug_api import call, cli, data, step, until_exit, until_verdict
from tests.support.waits import eventually


async def test_a_standby_is_ready_answers_and_says_that_it_is_one(
    namespace, db, start_peer, start_daemon
):
    east = await start_peer("east", relay=True)
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    leader = await start_daemon(leader_election=True)
    await namespace.wait_for("db", ["10.1.0.1"])
    standby = await start_daemon(leader_election=True)
    assert (await cli(standby, "status", "--wait")).exit_code == 0

    ours, theirs = [(await call(each, "ListClusters"))["replica"] for each in (standby, leader)]
    assert (ours["role"], ours["leader"]) == ("ROLE_STANDBY", theirs["identity"])
    assert [await each.metric("clustermesh_sync_leader") for each in (leader, standby)] == [1, 0]
    for command in (["status"], ["services"], ["explain", db], ["diff", db]):
        result = await cli(standby, *command)
        assert result.exit_code == 0
        assert "is a standby" in result.output
    advice = (await cli(standby, "status", "-o", "json")).stderr
    assert "cannot see the leader's failures" in advice
    assert "clustermesh-sync status --context " in advice
    assert f"in its Pod, {socket.gethostname()}." in advice

    leader.freeze()
    await east.put(namespace.name, "db", ["10.1.0.2"])
    answer = await until_verdict(standby, db, "WritesPending")
    assert "ask the leader" in answer["verdict"]["fix"]
    assert (await cli(standby, "diff", db)).exit_code == 1
    result = await cli(leader, "status", "--timeout=300ms")
    assert (result.exit_code, "did not answer within 0.3s" in result.stderr) == (2, True)
    leader.thaw()

    # The next verdict lasts only this long, which must outlast a stall but not time a call out.
    await east.relay.delay(5)
    await leader.stop()
    await until_verdict(standby, db, "ClusterNotSynced")
    await east.relay.heal()
    assert step(await until_verdict(standby, db, "Synced"), "role")["level"] == "LEVEL_OK"


async def test_a_lease_that_cannot_be_taken_is_named(namespace, db, start_peer, start_daemon):
    await start_peer("east")
    await namespace.service("db")
    daemon = await start_daemon(lease_namespace="no-such-namespace")
    answer = await until_verdict(daemon, db, "LeaseUnavailable")
    assert "no-such-namespace" in answer["verdict"]["detail"]
    assert (await cli(daemon, "status")).exit_code == 1
    assert await daemon.metric("clustermesh_sync_lease_failing") == 1


async def test_an_apiserver_out_of_reach_is_named_and_nothing_is_guessed(
    control_plane, namespace, db, start_relay, start_peer, start_daemon
):
    east = await start_peer("east")
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    relay = await start_relay(control_plane.port)
    await relay.silence()
    daemon = await start_daemon(
        kubeconfig=control_plane.kubeconfig_for(port=relay.port), ready=False
    )
    await until_verdict(daemon, db, "Starting")
    assert [(await daemon.get(path))[0] for path in ("/healthz", "/readyz")] == [200, 503]

    await relay.cut()
    answer = await until_verdict(daemon, db, "CannotWatch")
    assert "NoLocalService" not in str(answer) + str(await data(daemon, "services"))
    assert (await cli(daemon, "diff")).exit_code == 3
    for kind in ("services", "namespaces", "endpointslices"):
        failing = partial(daemon.metric, "clustermesh_sync_apiserver_watch_failing", resource=kind)
        await eventually(failing, 1)
    assert "\nservices: " in (await daemon.get("/readyz"))[1]

    await relay.heal()
    await until_exit(daemon, 0, "diff", db)
    await relay.silence()
    assert (await cli(daemon, "diff", db)).exit_code == 3
    assert await daemon.is_ready()


async def test_ports_in_use_stop_no_sync_and_are_taken_once_free(
    namespace, start_peer, start_daemon
):
    east = await start_peer("east")
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    debug, http = free_port(), free_port()
    # gRPC would share a port that is open with SO_REUSEPORT, as another daemon's is by default.
    with (
        socket.create_server((LOOPBACK, debug), reuse_port=True),
        socket.create_server((LOOPBACK, http)),
    ):
        flags = f"--debug-address={LOOPBACK}:{debug}", f"--http-address={LOOPBACK}:{http}"
        daemon = await start_daemon(*flags, ready=False)
        daemon.debug_address, daemon.http_address = f"{LOOPBACK}:{debug}", f"{LOOPBACK}:{http}"
        await namespace.wait_for("db", ["10.1.0.1"])
        await eventually(lambda: len(daemon.logs("cannot listen")), 2)
        assert await daemon.stop() == 0
        daemon.start()
        await eventually(lambda: len(daemon.logs("cannot listen")), 2)
    assert (await cli(daemon, "status", "--wait")).exit_code == 0
    await daemon.wait_until_ready()
    assert await daemon.stop() == 0
    assert not daemon.logs(level="error")


async def test_empty_addresses_open_no_port(namespace, start_peer, start_daemon):
    east = await start_peer("east")
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    daemon = await start_daemon("--debug-address=", "--http-address=", ready=False)
    await namespace.wait_for("db", ["10.1.0.1"])
    sockets = psutil.Process(daemon.pid).net_connections()
    assert sockets
    assert not [each for each in sockets if each.status == psutil.CONN_LISTEN]
