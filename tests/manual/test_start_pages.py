"""The commands of the Start pages, on real servers. Those that need Pods run in tests/nodes/."""

import json
import re
from functools import partial

import yaml

from lab.clients import objects
from lab.host.ports import LOOPBACK, free_port
from lab.host.process import Process
from lab.servers.peer_files import ConfigDirectory
from tests.manual.pages import commands, environment, run_script
from tests.support.exporting import endpoint_slice
from tests.support.paths import ROOT
from tests.support.waits import eventually

REGISTRY = "registry.example"
EXPORT = {"apiVersion": "multicluster.x-k8s.io/v1beta1", "kind": "ServiceExport"}


async def test_a_cluster_is_exported_and_withdrawn_from_an_empty_directory(scene):
    plane, home = await scene.control_plane(), scene.directory / "home"
    kubeconfig = yaml.safe_load(plane.kubeconfig.read_text())
    kubeconfig["contexts"] += [kubeconfig["contexts"][0] | {"name": n} for n in ("east", "west")]
    (home / ".kube").mkdir(parents=True)
    (home / ".kube/config").write_text(json.dumps(kubeconfig))
    env = await environment(home, ETCD_IP=LOOPBACK, REGISTRY=REGISTRY, CHECKOUT=str(ROOT))
    ports = {":2379": f":{free_port()}", ":2380": f":{free_port()}"}

    def script(heading):
        return re.sub(
            "|".join(ports), lambda port: ports[port[0]], commands("start/export.md", heading)
        )

    async def run(heading):
        return await run_script(script(heading), env, home)

    async def start(name, heading, ready):
        argv = ["bash", "-ec", f"cd {home}; exec {script(heading)}"]
        process = await scene.follow(Process(name, argv, scene.directory / f"{name}.log", env))
        await process.until(lambda: ready in process.output(), "it was ready")
        return process

    await run("1")
    await start("etcd", "2", "ready to serve client requests")
    assert "Authentication Enabled" in await run("3|4")
    shop = await scene.namespace(plane)
    await shop.service("db")
    await plane.api.apply(endpoint_slice(shop.name, "db", "db-a", ["10.1.0.1"]))
    exporter = await start("exporter", "5", "published")
    assert "0 warnings, 0 failed" in await run("6")
    await scene.daemon(kubeconfig=plane.kubeconfig, config=ConfigDirectory(home / "peers"))
    await shop.wait_for("db", ["10.1.0.1"], "east")

    assert "Only the exporter is installed" in await run("With the chart")

    await exporter.stop()
    assert "published east as empty" in await run("Withdrawing")
    await shop.wait_for("db", [], "east")


async def test_the_chart_is_installed_upgraded_and_uninstalled_without_a_trace(scene):
    plane = await scene.control_plane(controllers=["garbagecollector"])
    # There is no ~/.kube/config, so a command that ignores KUBECONFIG fails.
    env = await environment(scene.directory, KUBECONFIG=str(plane.kubeconfig), REGISTRY=REGISTRY)
    run, section = partial(run_script, env=env, cwd=ROOT), partial(commands, "start/install.md")

    version = section("The image").splitlines()[0]
    tag = (await run(f"{version}; echo $VERSION")).strip()
    install, _ = section("The chart").split("kubectl")
    await run(f"{install.rstrip()} --set mcs.enabled=true")
    await run(section("Upgrading"))
    deployment = await run("kubectl -n kube-system get deployment clustermesh-sync -o yaml")
    assert f"image: {REGISTRY}/clustermesh-sync:{tag}\n" in deployment

    shop, east = await scene.namespace(plane), await scene.peer("east")
    await east.put(shop.name, "db", ["10.1.0.1"])
    await shop.service("db")
    await plane.api.apply(objects.global_service(shop.name, "cart"))
    await plane.api.apply(endpoint_slice(shop.name, "cart", "cart-a", ["10.2.0.1"]))
    await plane.api.apply(EXPORT | {"metadata": {"namespace": shop.name, "name": "cart"}})
    # No Pod runs here, so a process with the chart's account does the daemon's work.
    token = (await run("kubectl -n kube-system create token clustermesh-sync")).strip()
    daemon = await scene.daemon(
        "--clustermesh-enable-mcs-api",
        kubeconfig=plane.kubeconfig_for(token),
        lease_namespace="kube-system",
    )
    await shop.wait_for("db", ["10.1.0.1"])

    async def names(kinds):
        printed = await run(f"kubectl -n {shop.name} get {kinds} -o name")
        return sorted(line.partition("/")[2] for line in printed.splitlines())

    written = partial(names, "--ignore-not-found serviceimport/cart syncstatus/db")
    await eventually(written, ["cart", "db"])

    # As in a cluster, the daemon stops only after its rights are gone, and so keeps the Lease.
    uninstall, rest = section("Uninstalling").split("\nkubectl", 1)
    await run(uninstall)
    await daemon.stop()
    lease = json.loads(await run("kubectl -n kube-system get lease clustermesh-sync -o json"))
    assert lease["spec"]["holderIdentity"]
    await run(f"kubectl{rest}")
    left = partial(names, "services,endpointslices,serviceimports")
    await eventually(left, ["cart", "cart-a", "db"])
    assert "clustermesh-sync" not in await run("kubectl get -A crds,leases,clusterroles -o name")
