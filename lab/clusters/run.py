"""Runs a lab: starts the clusters, checks the demo, prints a guide, and waits for Ctrl-C."""

import asyncio
import shlex
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from lab.clusters import demo, multicluster, report
from lab.clusters.checks import wait_for_demo
from lab.clusters.control import describe, serving
from lab.clusters.home import claimed
from lab.clusters.mesh import PROGRAMS, Mesh, running_mesh
from lab.clusters.pod_actions import request
from lab.errors import LabError
from lab.host import tools
from lab.host.process import Process
from lab.nodes.machine import require_support
from lab.nodes.mesh import PROXY_MODES, NodeMesh, bare_nodes, join_arguments
from lab.servers.etcd import MeshEtcd
from lab.waiting import together

_EXPORTED = "west and north export shop/cart with a ServiceExport; east has no such Service"


async def run_lab(
    directory: Path, daemon_flags: Sequence[str], *, once: bool, nodes: bool, bare: bool
) -> None:
    if nodes or bare:
        await require_support()
    _cancel_on_signals()
    try:
        with claimed(directory, list(demo.CLUSTERS)):
            if bare:
                await _run_bare(directory, once=once)
            else:
                await (_run_with_nodes if nodes else _run)(directory, daemon_flags, once=once)
    except asyncio.CancelledError:
        if once:
            raise LabError("stopped before the check was done") from None
        # After SIGHUP there is no terminal to print to.
        if sys.stdout.isatty():
            print(f"\nThe lab has stopped. Its logs stay in {directory} until the next start.")


async def _run(directory: Path, daemon_flags: Sequence[str], *, once: bool) -> None:
    for name in PROGRAMS:
        await tools.program(name)
    await MeshEtcd.program()
    print(f"Starting the clusters {', '.join(demo.CLUSTERS)} in {directory}")
    start = time.monotonic()
    async with running_mesh(directory, daemon_flags) as mesh:
        print("Deployed the global services shop/db (headless) and shop/web (ClusterIP) in each")
        await wait_for_demo(mesh)
        print(f"After {time.monotonic() - start:.0f} s, each has these slices from the others:\n")
        clusters = describe(mesh)
        await report.print_slices(clusters)
        print()
        await report.print_answer("east", clusters["east"], f"db.{demo.NAMESPACE}")
        print()
        if multicluster.DEFINITIONS:
            print(_EXPORTED)
            await report.print_answer("east", clusters["east"], multicluster.NAME)
            print()
        if once:
            print("OK: every cluster has the endpoints of the others, in its slices and its DNS.")
            return
        await _serve(directory, mesh)


async def _run_bare(directory: Path, *, once: bool) -> None:
    print(f"Starting the clusters {', '.join(demo.CLUSTERS)}, each with a node, in {directory}")
    start = time.monotonic()
    async with bare_nodes(directory, PROXY_MODES) as mesh:
        print(f"Up after {time.monotonic() - start:.0f} s. Nothing is installed in them.\n")
        if once:
            print("OK: each cluster runs a Pod.")
            return
        await _serve(directory, mesh)


async def _run_with_nodes(directory: Path, daemon_flags: Sequence[str], *, once: bool) -> None:
    print(f"Starting the clusters {', '.join(demo.CLUSTERS)}, each with a node, in {directory}")
    print("This takes about two minutes.")
    start = time.monotonic()
    async with bare_nodes(directory, PROXY_MODES) as mesh:
        print(
            "Running clustermesh-sync", shlex.join(join_arguments(mesh.kubeconfig, mesh.clusters))
        )
        await mesh.join()
        if daemon_flags:
            values = {"extraArgs": list(daemon_flags)}
            await together(*(each.change_values(values) for each in mesh.clusters.values()))
        print("Joined them: the daemon, the exporter and the DNS server run as Pods in each")
        everywhere = dict.fromkeys(demo.CLUSTERS, demo.REPLICAS)
        await together(
            *(
                mesh.deploy(demo.NAMESPACE, service, everywhere, headless=service == "db")
                for service in demo.SERVICES
            ),
            mesh.export(demo.NAMESPACE, demo.EXPORTED, dict.fromkeys(multicluster.EXPORTERS, 1)),
        )
        print("Deployed the global services shop/db (headless) and shop/web (ClusterIP) in each")
        print(_EXPORTED)
        await together(
            *(mesh.wait_for_answers(name, "web.shop") for name in mesh.clusters),
            mesh.wait_for_answers("east", multicluster.NAME, clusters=multicluster.EXPORTERS),
        )
        print(f"Up after {time.monotonic() - start:.0f} s.\n")
        for target in (multicluster.NAME, "web"):
            if not await request("east", describe(mesh)["east"], target, 100):
                raise LabError("a request failed")
            print()
        if once:
            print("OK: a Pod in each cluster is answered by the Pods of all three.")
            return
        await _serve(directory, mesh)


async def _serve(directory: Path, mesh: Mesh | NodeMesh) -> None:
    async with serving(directory, mesh):
        await report.print_guide(describe(mesh), directory)
        print("\nThe lab is running. Ctrl-C stops it.")
        await _report_deaths(mesh.processes())


def _cancel_on_signals() -> None:
    task = asyncio.current_task()
    assert task

    def cancel() -> None:
        # A second Ctrl-C must not interrupt the clean-up.
        if not task.cancelling():
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # `nohup` asks us to ignore the hang-up.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, cancel)


async def _report_deaths(alive: list[Process]) -> None:
    """Reports each process that ends. The lab keeps running, since users kill them on purpose."""
    while True:
        await asyncio.sleep(1)
        for process in [process for process in alive if not process.running]:
            alive.remove(process)
            status = process.returncode
            print(f"{process.name} ended with status {status}; see {process.log}", file=sys.stderr)
