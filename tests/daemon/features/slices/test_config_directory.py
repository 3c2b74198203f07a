"""Peers come, change, break and go while the daemon runs."""

from lab.host.ports import free_port
from lab.servers.peer_files import ConfigDirectory
from tests.support.waits import eventually

EAST, WEST = "10.1.0.1", "10.2.0.1"


async def test_a_secret_volume_is_followed_through_its_swaps(
    namespace, watcher, scene, start_peer, start_daemon
):
    volume = ConfigDirectory(scene.directory / "secret", secret_volume=True)
    east = await start_peer("east", relay=True, configure=False)
    west = await start_peer("west", etcd=east.etcd, configure=False)
    await east.put(namespace.name, "db", [EAST])
    await west.put(namespace.name, "db", [WEST])
    await namespace.service("db")
    east.configure(volume)
    daemon = await start_daemon(config=volume)
    await namespace.wait_for("db", [EAST])

    west.configure(volume)
    await namespace.wait_for("db", [EAST, WEST])

    # Only a hidden link changes. The name is in no DNS, and the first endpoint is dead.
    await east.relay.cut()
    host = "east.mesh.cilium.io"
    endpoints = [f"https://127.0.0.1:{free_port()}", f"https://{host}:{east.etcd.port}"]
    east.configure(volume, endpoints=endpoints, aliases={host: ["127.0.0.1"]})
    await east.put(namespace.name, "db", [EAST, "10.1.0.2"])
    await namespace.wait_for("db", [EAST, "10.1.0.2", WEST])

    volume.update({"west": b"endpoints: [\n"})
    await daemon.wait_for_log("bad peer config", cluster="west", last_good_kept=True)
    await west.put(namespace.name, "db", [WEST, "10.2.0.2"])
    await namespace.wait_for("db", [WEST, "10.2.0.2"], "west")

    volume.remove("west")
    await eventually(lambda: namespace.slices("db", "west"), [])
    await watcher.catch_up()
    assert watcher.never_lost("db", EAST)
    assert daemon.logs(level="error") == []


async def test_a_file_from_windows_works_and_a_broken_one_is_named_while_the_others_go_on(
    namespace, config_dir, start_peer, start_daemon
):
    east = await start_peer("east")
    await east.put(namespace.name, "db", [EAST])
    await namespace.service("db")
    typed = f"""# Our other site
endpoints:
  - "127.0.0.1:{east.etcd.port}"  # no scheme
trusted-ca-file: east.etcd-client-ca.crt
cert-file: './east.etcd-client.crt'
key-file: east.etcd-client.key
"""
    config_dir.update(
        {
            "east": typed.replace("\n", "\r\n").encode("utf-8-sig"),
            "broken": typed.replace("  - ", "\t- ").encode(),
            "keyless": typed.replace("east.etcd-client.key", "missing.key").encode(),
            "west.yaml": typed.encode(),
        }
    )
    daemon = await start_daemon()
    await namespace.wait_for("db", [EAST])

    broken = await daemon.wait_for_log("bad peer config", cluster="broken")
    assert broken["error"].startswith(f"{config_dir.path}/broken: invalid YAML on line 3")
    keyless = await daemon.wait_for_log("not ready", cluster="keyless")
    assert f"{config_dir.path}/missing.key" in keyless["error"]
    assert "west.yaml is ignored" in (await daemon.wait_for_log("list of peers"))["problem"]
