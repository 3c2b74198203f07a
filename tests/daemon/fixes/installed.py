"""Two joined clusters with the chart installed, and the shell of a user who has both contexts.

The apiservers, the daemons and the exporters are real, and the daemons have the chart's account.
There are no nodes, so a small server answers the two calls that the apiserver makes of a kubelet.
"""

import asyncio
import os
import ssl
import sys
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

from aiohttp import web

from lab.clients import objects
from lab.host import tools
from lab.host.ports import LOOPBACK, free_port
from lab.servers.daemons import PROGRAM, Daemon
from lab.servers.kubeconfig import merge_kubeconfigs
from tests.daemon.fixes.printed import CONTEXTS, DAEMON_POD, NAMESPACE
from tests.ship.commands import Commands
from tests.support.clients import run
from tests.support.mesh.joined import Member
from tests.support.scene import Namespace

# The Lease names its holder's host, which in a Pod is the Pod's name.
_IN_ITS_POD = (
    f"import runpy, socket; socket.gethostname = lambda: {DAEMON_POD!r}; runpy.run_module('daemon')"
)
_MCS = "--clustermesh-enable-mcs-api"


async def start_cluster(scene, name, cluster_id):
    plane = await scene.control_plane(flags=["--kubelet-preferred-address-types=InternalIP"])
    commands = await Commands.create(scene.directory / name, plane.kubeconfig)
    # Not entered, since there is no need to empty them before their apiserver ends.
    own, shop = Namespace(plane, NAMESPACE), Namespace(plane, "shop")
    await own.__aenter__()
    await shop.__aenter__()
    on = {"enabled": True}
    values = {"clusterName": name, "exporter": {"clusterID": cluster_id}}
    await asyncio.to_thread(commands.install, NAMESPACE, **values, mesh=on, mcs=on, readerRole=on)
    member = Member(scene, plane, own, name, cluster_id)
    daemon = Daemon(
        scene.directory / f"{name}-daemon.log",
        config=scene.directory / "absent",
        kubeconfig=plane.kubeconfig_for(
            await plane.token(NAMESPACE, "clustermesh-sync"), namespace=NAMESPACE
        ),
        cluster=name,
        flags=["--mesh", _MCS, f"--cilium-namespace={NAMESPACE}"],
    )
    daemon.argv[: len(PROGRAM)] = sys.executable, "-c", _IN_ITS_POD
    await scene.follow(daemon)
    await member.exporter(_MCS, "--clustermesh-default-global-namespace=true")
    await _add_node(scene, plane, daemon)
    await _add_pods(plane.api)
    await daemon.wait_until_ready()
    return SimpleNamespace(
        plane=plane, api=plane.api, commands=commands, shop=shop, member=member, daemon=daemon
    )


async def _add_pods(api):
    """One Pod for each Deployment, as its controller would make."""
    for deployment in await api.items("apps/v1", "Deployment", NAMESPACE):
        template = deployment["spec"]["template"]
        name = DAEMON_POD.replace("clustermesh-sync", deployment["metadata"]["name"])
        metadata = template["metadata"] | {"namespace": NAMESPACE, "name": name}
        spec = template["spec"] | {"nodeName": "node"}
        await api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


async def _add_node(scene, plane, daemon):
    async def forward(request):
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        for channel in (b"\0", b"\1"):
            await socket.send_bytes(channel + (9890).to_bytes(2, "little"))
        reader, writer = await asyncio.open_connection(*daemon.debug_address.split(":"))

        async def answer():
            with suppress(ConnectionResetError):  # the command has ended
                while chunk := await reader.read(65536):
                    await socket.send_bytes(b"\0" + chunk)

        with closing(writer):
            async with asyncio.TaskGroup() as group:
                answering = group.create_task(answer())
                async for message in socket:
                    writer.write(message.data[1:])
                answering.cancel()
        return socket

    async def logs(_):
        return web.Response(text="a line\n")

    app = web.Application()
    app.add_routes([web.get("/portForward/{pod:.*}", forward), web.get("/{container:.*}", logs)])
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    scene.push_async_callback(runner.cleanup)
    tls, port = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), free_port()
    identity = plane.authority.identity("server")
    tls.load_cert_chain(identity.cert, identity.key)
    await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
    node = objects.node("node")
    node["status"]["addresses"] = [{"type": "InternalIP", "address": LOOPBACK}]
    node["status"]["daemonEndpoints"] = {"kubeletEndpoint": {"Port": port}}
    await plane.api.create(node)


class Shell:
    """The user's shell. Its current context is dead, so each command must name its own."""

    def __init__(self, home, programs, east, west):
        (home / ".kube").mkdir(parents=True)
        files = {"dead": east.plane.kubeconfig_for(port=free_port())}
        files |= {CONTEXTS["east"]: east.plane.kubeconfig, CONTEXTS["west"]: west.plane.kubeconfig}
        self.kubeconfig = merge_kubeconfigs(home / ".kube/config", files)
        folders = (Path(each).parent for each in (sys.executable, *programs))
        path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
        self.env = {"HOME": str(home), "PATH": path, "KUBE_EDITOR": "true"}

    @classmethod
    async def create(cls, home, east, west):
        return cls(home, [await tools.program(name) for name in ("helm", "kubectl")], east, west)

    async def __call__(self, line):
        return await run("bash", "-o", "pipefail", "-c", f"cd ~ && {line}", env=self.env)
