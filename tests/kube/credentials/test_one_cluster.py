"""A process stays with the cluster and the user that it started with."""

import pytest
import yaml

from daemon.local.annotations import MESH_MANAGER
from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from kube.errors import ApiError
from kube.mcs import SOURCE_CLUSTER_LABEL
from lab.host import tools
from lab.host.ports import free_port
from tests.kube.credentials.kubeconfigs import whoami
from tests.support.clients import command, run
from tests.support.exporting import Source, endpoint_slice
from tests.support.waits import eventually


@pytest.fixture
async def relay(control_plane, start_relay):
    return await start_relay(control_plane.port)


async def break_connections(relay):
    """Has the kubeconfig read again now, rather than within a minute."""
    await relay.cut()
    await relay.heal()


async def test_use_context_moves_neither_the_daemon_nor_the_exporter(
    configs, control_plane, scene, namespace, relay, start_relay, start_peer, start_daemon
):
    # The other context's server counts who comes.
    elsewhere = await start_relay(free_port())
    path = configs.write(configs.admin, {"server": f"https://127.0.0.1:{relay.port}"})
    document = yaml.safe_load(path.read_text())
    cluster = {"server": f"https://127.0.0.1:{elsewhere.port}"}
    document["clusters"].append({"name": "other", "cluster": cluster})
    document["contexts"].append({"name": "other", "context": {"cluster": "other", "user": "a"}})
    path.write_text(yaml.safe_dump(document))
    west, source = await start_peer("west"), await Source.start(scene, control_plane)
    await namespace.service("db")
    await start_daemon(kubeconfig=path)
    await source.exporter(kubeconfig=path)

    kubectl = await tools.program("kubectl")
    assert not (await run(kubectl, f"--kubeconfig={path}", "config", "use-context", "other")).status
    await break_connections(relay)
    await west.put(namespace.name, "db", ["10.1.0.1"])
    await source.service("web", ["10.2.0.1"])
    await namespace.wait_for("db", ["10.1.0.1"], timeout=20)
    await eventually(lambda: source.backends("web"), ["10.2.0.1"], timeout=20)
    assert elsewhere.total_connections == 0


@pytest.mark.parametrize(
    ("user", "cluster", "named"),
    [
        ({}, {"server": f"https://127.0.0.1:{free_port()}"}, "different server"),
        ({"as": None}, {}, "different impersonation"),
        ({"client-certificate": None}, {}, "has no credentials"),
    ],
)
async def test_an_edited_entry_changes_neither_server_nor_user(
    configs, relay, user, cluster, named
):
    viewer, here = configs.admin | {"as": "viewer"}, {"server": f"https://127.0.0.1:{relay.port}"}
    shown = []
    source = kubeconfig_credentials(configs.write(viewer, here), warn=shown.append)
    async with Client(source) as client:
        configs.write(viewer | user, here | cluster)
        await relay.cut()
        with pytest.raises(ApiError, match="cannot reach"):
            await whoami(client)
        await relay.heal()
        assert (await whoami(client))["username"] == "viewer"
    assert named in shown[0]


async def test_cleanup_takes_the_first_files_cluster_and_names_it(
    configs, control_plane, namespace
):
    left = endpoint_slice(namespace.name, "db", "db.gone.0", [], manager=MESH_MANAGER)
    left["metadata"]["labels"][SOURCE_CLUSTER_LABEL] = "gone"
    await control_plane.api.create(left)
    first = configs.write(configs.admin, file="1")
    closed = {"server": f"https://127.0.0.1:{free_port()}"}
    second = configs.write(configs.admin, closed, file="2", name="b")
    flags = ["--dry-run", "--cluster=gone"]
    ran = await command("cleanup", *flags, env={"KUBECONFIG": f"{first}:{second}"})
    assert (ran.status, ran.err.splitlines()[0]) == (0, f"Apiserver: {control_plane.server}")
