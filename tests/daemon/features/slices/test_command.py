"""`clustermesh-sync run` as a process: its flags, its environment, its errors and its end."""

import subprocess
import sys
from importlib.metadata import version

import pytest

from lab.host.process import clean_environment
from lab.servers.daemons import PROGRAM
from tests.daemon.features.slices.shapes import annotate, many_addresses, sizes, writes
from tests.support.scene import Scene
from tests.support.waits import eventually, stays

ONE = "10.1.0.1"
NO_LISTENERS = ("--debug-address=", "--http-address=")
KUBECONFIG = """
current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: "https://127.0.0.1:1", certificate-authority: CA}}]
users: [{name: a, user: {token: a}}]
"""


@pytest.fixture(scope="module")
async def shared_peer(tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("peer")) as scene:
        yield await scene.peer("east")


@pytest.fixture
def east(shared_peer, config_dir):
    shared_peer.configure(config_dir)
    return shared_peer


def command(*arguments, program=PROGRAM, cwd=None):
    options = {"env": clean_environment(), "capture_output": True, "text": True, "timeout": 60}
    return subprocess.run([*program, *arguments], cwd=cwd, **options)


async def test_a_dry_run_logs_each_kind_of_write_and_makes_none_after_sigterm_left_the_slices(
    east, namespace, api, start_daemon
):
    for name in ("changed", "gone"):
        await namespace.service(name)
        await east.put(namespace.name, name, [ONE])
    daemon = await start_daemon(leader_election=True)
    await namespace.wait_for("", [ONE, ONE])
    assert await daemon.stop() == 0
    before = await namespace.slices()
    assert len(before) == 2

    await east.put(namespace.name, "changed", ["10.1.0.2"])
    await east.delete(namespace.name, "gone")
    await east.put(namespace.name, "new", [ONE])
    await namespace.service("new")
    leases = await api.items("coordination.k8s.io/v1", "Lease", namespace.name)
    dry = await start_daemon("--dry-run", leader_election=True)
    for verb, name in {"create": "new", "update": "changed", "delete": "gone"}.items():
        await dry.wait_for_log(f"would {verb}", namespace=namespace.name, slice=f"{name}.east.0")
    await stays(namespace.slices, before, seconds=0.3)
    assert await api.items("coordination.k8s.io/v1", "Lease", namespace.name) == leases
    assert await dry.metric("clustermesh_sync_leader") == 0
    assert dry.logs(level="warning") + dry.logs(level="error") == []


async def test_environment_variables_set_the_slice_size_and_the_namespace_default(
    east, namespace, api, start_daemon
):
    await namespace.service("db")
    await east.put(namespace.name, "db", many_addresses(5))
    env = {
        "CLUSTERMESH_SYNC_CLUSTERMESH_ENDPOINTS_PER_SLICE": "2",
        "CLUSTERMESH_SYNC_CLUSTERMESH_DEFAULT_GLOBAL_NAMESPACE": "false",
    }
    daemon = await start_daemon(env=env)
    await daemon.wait_for_log("cluster is ready")
    await stays(namespace.slices, [], seconds=0.5)
    await annotate(api, namespace.object, {"clustermesh.cilium.io/global": "true"})
    await eventually(lambda: sizes(namespace, "db"), [("IPv4", 1), ("IPv4", 2), ("IPv4", 2)])


async def test_the_first_change_is_written_at_once_and_further_ones_are_joined(
    east, namespace, api, start_daemon
):
    service = await namespace.service("db")
    await east.put(namespace.name, "db", [])
    daemon = await start_daemon("--clustermesh-endpoint-updates-batch-period=1h")
    await eventually(namespace.slices)
    await east.put(namespace.name, "db", [ONE])
    await namespace.wait_for("db", [ONE])

    for count in range(2, 6):
        await east.put(namespace.name, "db", many_addresses(count))
    await namespace.service("other")
    await east.put(namespace.name, "other", [ONE])
    await namespace.wait_for("other", [ONE])
    assert await namespace.addresses("db") == [ONE]

    await annotate(api, service, {"note": "a local change does not wait"})
    await namespace.wait_for("db", many_addresses(5))
    await eventually(lambda: writes(daemon, namespace), ["created", "updated"] * 2)


def test_help_and_version_load_no_heavy_library():
    traced = (sys.executable, "-X", "importtime", *PROGRAM[1:])
    for arguments, expected in [
        (["--version"], f"clustermesh-sync {version('clustermesh-sync')}\n"),
        (["run", "--help"], "--clustermesh-config"),
    ]:
        result = command(*arguments, program=traced)
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert (result.returncode, expected in result.stdout) == (0, True)
        assert "typer" in imported
        assert not imported & {"aiohttp", "cryptography", "grpc", "rich.table"}


def assert_refused(result, message):
    assert (result.returncode, "Traceback" in result.stderr) == (2, False), result.stderr
    assert message in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--cluster-name"),
        (["--cluster-name=a", "--dryrun"], "--dry-run"),
        (["--cluster-name=a"], "pass --kubeconfig or set KUBECONFIG"),
        (["--cluster-name=a", "--kubeconfig=missing"], "missing is not a file"),
    ],
)
def test_a_bad_command_line_is_refused_without_a_traceback(tmp_path, arguments, message):
    assert_refused(command("run", *NO_LISTENERS, *arguments, cwd=tmp_path), message)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("", [], "my-config"),
        ("a: [", [], "my-config"),
        ("- a list", [], "my-config"),
        (KUBECONFIG, ["--context=other"], "other"),
        (KUBECONFIG.replace("CA", "missing.crt"), [], "missing.crt"),
        (KUBECONFIG.replace("CA", "my-config"), [], "certificate"),
    ],
    ids=["empty", "not YAML", "not a kubeconfig", "no such context", "no CA", "not a CA"],
)
def test_a_bad_kubeconfig_is_refused_without_a_traceback(tmp_path, content, flags, message):
    (tmp_path / "my-config").write_text(content)
    arguments = ["--cluster-name=a", "--kubeconfig=my-config", *NO_LISTENERS, *flags]
    assert_refused(command("run", *arguments, cwd=tmp_path), message)
