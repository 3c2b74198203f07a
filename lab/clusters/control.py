"""How the subcommands reach a running lab: HTTP on a Unix socket in its directory."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from aiohttp import web

from lab.clients.api import Api, client_for
from lab.clusters.mesh import Mesh
from lab.errors import LabError
from lab.nodes.mesh import NodeMesh
from lab.pki import Identity
from lab.servers.control_plane import ControlPlane


class Access(msgspec.Struct, frozen=True):
    """The addresses and credentials of one running cluster, and whether it is cut off."""

    server: str
    admin: tuple[str, str, str]
    kubeconfig: str
    dns_port: int
    cut_off: bool
    # With a node the daemon is a Pod, and has no address on the machine.
    nodes: bool = False
    # The lab was started with --bare, so it has no demo.
    bare: bool = False
    pods_cut_off: bool = False
    debug_address: str = ""
    http_address: str = ""

    @asynccontextmanager
    async def api(self) -> AsyncIterator[Api]:
        async with client_for(self.server, Identity(*map(Path, self.admin))) as client:
            yield Api(client)


def describe(mesh: Mesh | NodeMesh) -> dict[str, Access]:
    def access(name: str, plane: ControlPlane, dns_port: int, **rest: Any) -> Access:
        admin = (str(plane.admin.ca), str(plane.admin.cert), str(plane.admin.key))
        cut_off = name in mesh.cut_off
        return Access(plane.server, admin, str(plane.kubeconfig), dns_port, cut_off, **rest)

    if isinstance(mesh, NodeMesh):
        return {
            name: access(
                name,
                cluster.plane,
                cluster.dns_port,
                nodes=True,
                bare=mesh.bare,
                pods_cut_off=name in mesh.pods_cut_off,
            )
            for name, cluster in mesh.clusters.items()
        }
    return {
        name: access(
            name,
            site.plane,
            site.dns_port,
            debug_address=site.daemon.debug_address,
            http_address=site.daemon.http_address,
        )
        for name, site in mesh.sites.items()
    }


@asynccontextmanager
async def serving(directory: Path, mesh: Mesh | NodeMesh) -> AsyncIterator[None]:
    async def handle(request: web.Request) -> web.Response:
        action = request.match_info["action"]
        if action == "load" and isinstance(mesh, NodeMesh):
            try:
                await mesh.load_image(Path(request.query["archive"]))
            except LabError as error:
                return web.Response(status=400, text=str(error))
        for cluster in request.query.getall("cluster", []):
            if action == "heal":
                await mesh.heal(cluster)
            elif action != "cut-pods":
                await mesh.cut(cluster, silently=action == "silence")
            elif isinstance(mesh, NodeMesh):
                await mesh.cut_pods(cluster)
        return web.Response(body=msgspec.json.encode(describe(mesh)))

    app = web.Application()
    app.router.add_post("/{action:describe|cut|cut-pods|silence|heal|load}", handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    with _socket_path(directory) as path:
        try:
            await web.UnixSite(runner, path).start()
            yield
        finally:
            await runner.cleanup()
            Path(path).unlink(missing_ok=True)


async def ask_lab(
    directory: Path, action: str = "describe", *clusters: str, archive: str = ""
) -> dict[str, Access]:
    """Sends an action to the running lab, and returns each cluster's state afterwards.

    The action is describe, cut, cut-pods, silence, heal or load.
    """
    try:
        with _socket_path(directory) as path:
            async with (
                aiohttp.ClientSession(connector=aiohttp.UnixConnector(path)) as session,
                session.post(
                    f"http://lab/{action}",
                    params=[("archive", archive), *(("cluster", cluster) for cluster in clusters)],
                    timeout=aiohttp.ClientTimeout(600 if archive else 30),
                ) as response,
            ):
                if response.status == 400:
                    raise LabError(await response.text())
                return msgspec.json.decode(await response.read(), type=dict[str, Access])
    except (aiohttp.ClientError, OSError) as error:
        raise LabError(
            f"no lab answers in {directory}. Start `clustermesh-lab` in another terminal, "
            "and wait until it has printed the commands to try."
        ) from error


@contextmanager
def _socket_path(directory: Path) -> Iterator[str]:
    # A socket's path may have only 107 bytes, so name the directory by a descriptor.
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/control.sock"
    finally:
        os.close(descriptor)
