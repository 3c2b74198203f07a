"""An overlap of faults too narrow to leave to chance."""

from tests.support.waits import eventually


async def test_a_standby_that_missed_the_leaders_writes_takes_over_without_a_loss(
    control_plane, namespace, watcher, start_peer, start_daemon, start_relay
):
    async def put(ports):
        await east.put(namespace.name, "db", {ip: {"http": port} for ip, port in ports.items()})

    async def imported():
        return {
            endpoint["addresses"][0]: item["ports"][0]["port"]
            for item in await namespace.slices()
            for endpoint in item["endpoints"] or ()
        }

    east = await start_peer("east")
    await namespace.service("db")
    await put(first := {"10.1.0.1": 80, "10.1.0.2": 80, "10.1.0.3": 90})
    leader = await start_daemon(leader_election=True)
    await eventually(imported, first)
    relay = await start_relay(control_plane.port)
    kubeconfig = control_plane.kubeconfig_for(port=relay.port)
    standby = await start_daemon(leader_election=True, kubeconfig=kubeconfig)
    await standby.wait_for_log("cluster is ready")

    # The standby goes on believing that 10.1.0.1 is in the slice of port 80.
    await relay.silence(new=False)
    await put(moved := first | {"10.1.0.1": 90})
    await eventually(imported, moved)
    await leader.stop()
    await put(back := first | {"10.1.0.4": 90})

    await eventually(imported, back, timeout=90)
    await watcher.catch_up()
    assert watcher.never_lost("db", "10.1.0.1")
