"""Inputs that have tripped up similar controllers."""

from tests.daemon.features.slices.shapes import LONG_CLUSTER, column, sizes, writes
from tests.support.waits import eventually

ONE, TWO, THREE, SIX = "10.1.0.1", "10.1.0.2", "10.1.0.3", "fd00:1::1"


async def test_long_names_give_distinct_slices_that_start_with_the_service_name(mesh, namespace):
    services = ["s" * length for length in (57, 58, 63)]
    for service in services:
        await namespace.service(service)
        await mesh[LONG_CLUSTER].put(namespace.name, service, [ONE])
    for service in services:
        await namespace.wait_for(service, [ONE], LONG_CLUSTER)
        (made,) = await namespace.slices(service)
        assert made["metadata"]["name"].startswith(service)


async def test_pairs_with_similar_names_are_independent(mesh, namespace, scene, control_plane):
    other = await scene.namespace(control_plane)
    pairs = [
        (namespace, "a-b", "c"),
        (namespace, "a", "b-c"),
        (namespace, "web", "eu"),
        (other, "web", "eu"),
        (namespace, "web", "eu2"),
    ]
    for space, service in dict.fromkeys(pair[:2] for pair in pairs):
        await space.service(service)
    for number, (space, service, cluster) in enumerate(pairs, 1):
        await mesh[cluster].put(space.name, service, [f"10.1.0.{number}"])
    for number, (space, service, cluster) in enumerate(pairs, 1):
        await space.wait_for(service, [f"10.1.0.{number}"], cluster)

    async def all_slices():
        return [await space.slices(service, cluster) for space, service, cluster in pairs]

    expected = await all_slices()
    for index, (space, service, cluster) in enumerate(pairs):
        await mesh[cluster].delete(space.name, service)
        expected[index] = []
        await eventually(all_slices, expected)


async def test_every_backend_keeps_its_own_ports(mesh, namespace, watcher):
    async def publish(backends):
        await mesh["east"].put(namespace.name, "web", backends)
        expected = {
            address: [{"name": name, "port": own[name], "protocol": "TCP"} for name in sorted(own)]
            for address, own in backends.items()
        }
        await eventually(lambda: column(namespace, "web", "ports"), expected)
        await namespace.wait_for("web", backends)

    await namespace.service("web")
    await publish({ONE: {"": 3000}, TWO: {"http": 80, "alt": 80}, THREE: {"http": 8080}})
    addresses = [ONE, TWO, THREE]
    for rolled in range(4):
        await publish({a: {"http": 9090 if n < rolled else 8080} for n, a in enumerate(addresses)})
    await watcher.catch_up()
    assert all(watcher.never_lost("web", address) for address in addresses)


async def test_each_family_that_the_service_has_gets_a_slice(mesh, namespace):
    for name, families in {"four": ["IPv4"], "six": ["IPv6"], "both": ["IPv4", "IPv6"]}.items():
        await namespace.service(name, families=families)
        await mesh["east"].put(namespace.name, name, [ONE, SIX])
        await eventually(lambda name=name: sizes(namespace, name), [(f, 1) for f in families])
    assert await namespace.addresses() == [ONE, ONE, SIX, SIX]


async def test_good_backends_are_published_beside_bad_ones_and_the_cause_is_shown(mesh, namespace):
    for name in ("loopback", "hostname"):
        await namespace.service(name)
    await mesh["east"].put(namespace.name, "loopback", [ONE, "127.0.0.1", TWO])
    hostnames = {ONE: "db-0", THREE: "Not_A_Label"}
    await mesh["east"].put(namespace.name, "hostname", [ONE, TWO, THREE], hostnames=hostnames)

    await namespace.wait_for("loopback", [ONE, TWO])
    expected = {ONE: "db-0", TWO: None, THREE: None}
    await eventually(lambda: column(namespace, "hostname", "hostname"), expected)
    for name in ("loopback", "hostname"):  # A thread writes the log, and it may be behind.
        await mesh.daemon.wait_for_log("dropped", service=f"{namespace.name}/{name}")
    (loopback,) = mesh.daemon.logs("dropped", service=f"{namespace.name}/loopback")
    (hostname,) = mesh.daemon.logs("dropped", service=f"{namespace.name}/hostname")
    assert (loopback["address"], loopback["reason"]) == ("127.0.0.1", "ForbiddenAddress")
    assert "'Not_A_Label' is not a DNS label" in hostname["detail"]


async def test_one_hostname_in_two_clusters_is_kept_in_both(mesh, namespace):
    await namespace.service("db")
    await mesh["east"].put(namespace.name, "db", [ONE], hostnames={ONE: "db-0"})
    await mesh["west"].put(namespace.name, "db", [TWO], hostnames={TWO: "db-0"})
    await eventually(lambda: column(namespace, "db", "hostname"), {ONE: "db-0", TWO: "db-0"})


async def test_portless_and_empty_records_are_written_once_despite_resyncs_and_a_restart(
    mesh, namespace, api
):
    services = [await namespace.service(name) for name in ("portless", "empty")]
    await mesh["east"].put(namespace.name, "portless", [ONE], ports={})
    await mesh["east"].put(namespace.name, "empty", [])
    await eventually(lambda: column(namespace, "portless", "ports"), {ONE: []})
    await eventually(lambda: sizes(namespace, "empty"), [("IPv4", 0)])
    for service in services * 10:
        await mesh.resync(api, service)
    assert writes(mesh.daemon, namespace) == ["created"] * 2

    await mesh.daemon.restart()
    await mesh.daemon.wait_until_ready()
    await mesh.wait_for_peers()
    for service in services:
        await mesh.resync(api, service)
    # A later write shows that the restarted daemon does write, and logs it.
    await namespace.service("later")
    await mesh["east"].put(namespace.name, "later", [ONE])
    await namespace.wait_for("later", [ONE])
    await eventually(lambda: writes(mesh.daemon, namespace), ["created"])
