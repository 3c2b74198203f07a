"""What the daemon itself does to the outside, whatever a peer publishes."""

from pathlib import Path

LISTENING = "0A"


def open_sockets(pid):
    """The state, local port and remote port of each TCP socket of the process."""
    owned = {str(each.readlink()) for each in Path(f"/proc/{pid}/fd").iterdir() if each.exists()}
    for table in Path(f"/proc/{pid}/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if f"socket:[{row[9]}]" in owned:
                yield row[3], int(row[1].split(":")[1], 16), int(row[2].split(":")[1], 16)


async def test_it_dials_only_what_it_is_configured_with_and_writes_nothing_to_a_peer(
    control_plane, namespace, start_peer, start_daemon, config_dir
):
    # The etcd advertises its own address, which is not the relay's. As admin, we could write.
    east = await start_peer("east", relay=True, configure=False)
    east.configure(config_dir, role="admin")
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    admin = east.etcd.admin
    before = (await admin.status()).header.revision, await admin.leases()
    daemon = await start_daemon()
    await namespace.wait_for("db", ["10.1.0.1"])

    sockets = list(open_sockets(daemon.pid))
    served = {local for state, local, _ in sockets if state == LISTENING}
    dialled = {remote for _, local, remote in sockets if local not in served}
    assert dialled == {east.relay.port, control_plane.port}
    assert ((await admin.status()).header.revision, await admin.leases()) == before
