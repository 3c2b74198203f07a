"""Mirror, exporter, daemon and CoreDNS together: a peer resolves our outside database."""

from lab.clients import objects
from lab.clients.resolver import resolve
from lab.host import tools
from lab.host.ports import LOOPBACK, free_port
from lab.host.process import Process
from lab.servers import commands
from lab.servers.peer_files import ConfigDirectory
from tests.daemon.features.mirror.objects import SQL, endpoints, subset
from tests.support.exporting import Source
from tests.support.waits import eventually


async def test_a_database_outside_one_cluster_resolves_in_another(
    scene, control_plane, start_control_plane
):
    east = await Source.start(scene, control_plane)
    name = east.namespace.name
    west = await start_control_plane()
    await scene.namespace(west, name)
    for plane in (control_plane, west):
        await plane.api.create(objects.global_service(name, "db", ports=[SQL]))
    database = {"ip": "192.0.2.10", "hostname": "primary"}
    written = await east.api.create(endpoints(name, "db", subset([database])))

    port, corefile = free_port(), scene.directory / "Corefile"
    corefile.write_text(commands.corefile(host=LOOPBACK, port=port, kubeconfig=west.kubeconfig))
    argv = [await tools.program("coredns"), "-conf", corefile]
    coredns = await scene.follow(Process("coredns", argv, scene.directory / "coredns.log"))
    no_peers = ConfigDirectory(scene.directory / "no-peers")
    await scene.daemon(
        "--mirror-endpoints", cluster="east", kubeconfig=control_plane.kubeconfig, config=no_peers
    )
    await east.exporter()
    scene.config.add("east", east.etcd.endpoints, east.etcd.identity("remote"))
    importer = await scene.daemon(cluster="west", kubeconfig=west.kubeconfig)
    await importer.wait_for_log("created slice")
    await coredns.until(lambda: "CoreDNS-" in coredns.output(), "it listened")

    await eventually(lambda: resolve(port, f"db.{name}"), ["192.0.2.10"])
    assert await resolve(port, f"primary.db.{name}") == ["192.0.2.10"]
    await east.api.patch(written, {"subsets": [subset(["192.0.2.11"])]})
    await eventually(lambda: resolve(port, f"db.{name}"), ["192.0.2.11"])
