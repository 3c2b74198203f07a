"""Two joined clusters, each with a real apiserver, exporter and daemon, and their kubeconfig."""

import asyncio
import socket
from types import SimpleNamespace

import pytest

from daemon.debug import tunnel
from kube.errors import ApiError
from lab.host.ports import LOOPBACK
from lab.servers.kubeconfig import merge_kubeconfigs
from tests.support.clients import CRDS, install_crd
from tests.support.debug_api import cli, until_exit
from tests.support.exporting import TAKES_PART
from tests.support.importing import MCS, Shop
from tests.support.mcs_crds import install_mcs_crds
from tests.support.mesh.joined import Member
from tests.support.scene import Scene


async def forward_on_loopback(_client, _pod, port, reader, writer):
    """Does the kubelet's part of a port-forward, as these Pods run on no node."""

    async def copy(source, sink):
        try:
            while chunk := await source.read(65536):
                sink.write(chunk)
        finally:
            sink.close()

    try:
        from_pod, to_pod = await asyncio.open_connection(LOOPBACK, port)
    except ConnectionRefusedError:
        raise ApiError("connection refused", 502) from None
    await asyncio.gather(copy(reader, to_pod), copy(from_pod, writer), return_exceptions=True)


async def start_cluster(scene, name, cluster_id):
    plane = await scene.control_plane()
    await install_crd(plane, CRDS)
    await install_mcs_crds(plane)
    member = await Member.start(scene, plane, name, cluster_id, MCS)
    member.shop = Shop(await scene.namespace(plane, "shop"))
    notes = {"metadata": {"annotations": {TAKES_PART: "true"}}}
    await plane.api.patch(member.shop.namespace.object, notes)
    member.leader = await member.daemon(MCS, lease_namespace=member.namespace.name)
    await plane.token(member.namespace.name, "default")
    args = ["run", f"--debug-address={member.leader.debug_address}"]
    metadata = {"namespace": member.namespace.name, "name": socket.gethostname()}
    spec = {"containers": [{"name": "sync", "image": "sync:1", "args": args}]}
    await plane.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    return member


@pytest.fixture(scope="module")
async def fleet(tmp_path_factory):
    """The contexts are `kind-east`, `kind-west`, and `other`, which has nothing of ours."""
    async with Scene(tmp_path_factory.mktemp("fleet")) as scene:
        scene.enter_context(pytest.MonkeyPatch.context()).setattr(
            tunnel, "forward", forward_on_loopback
        )
        # The shared apiserver would not do for `other`, since tests leave Leases in it.
        east, west, other = await asyncio.gather(
            start_cluster(scene, "east", 1), start_cluster(scene, "west", 2), scene.control_plane()
        )
        await east.add_peer(west)
        await west.add_peer(east)
        planes = {"kind-east": east.plane, "kind-west": west.plane, "other": other}
        files = {context: plane.kubeconfig for context, plane in planes.items()}
        kubeconfig = merge_kubeconfigs(scene.directory / "kubeconfig", files)
        flags = f"--kubeconfig={kubeconfig}", "--all-contexts"

        async def ask(*args):
            return await cli(None, *args, *flags)

        async def until(status, *args):
            return await until_exit(None, status, *args, *flags)

        waited = await ask("status", "--wait")
        assert waited.exit_code == 0, waited.output
        yield SimpleNamespace(east=east, west=west, kubeconfig=kubeconfig, ask=ask, until=until)
