"""Fixtures for tests on real servers. A test reads like this:

    from tests.support.waits import eventually, stays

    async def test_endpoints_outlast_a_cut(namespace, watcher, start_peer, start_daemon):
        east = await start_peer("east", relay=True)   # real etcd, published, in `config_dir`
        await east.put(namespace.name, "db", ["10.1.0.1"], hostnames={"10.1.0.1": "db-0"})
        await namespace.service("db")                 # global and headless
        daemon = await start_daemon("--clustermesh-endpoints-per-slice=10")
        await namespace.wait_for("db", ["10.1.0.1"])

        await east.relay.cut()
        await east.put(namespace.name, "db", ["10.1.0.1", "10.1.0.2"])
        await stays(lambda: namespace.addresses("db"), ["10.1.0.1"])
        await east.relay.heal()

        await eventually(lambda: watcher.history("db")[-1], {"10.1.0.1", "10.1.0.2"})
        assert watcher.never_lost("db", "10.1.0.1") and watcher.writes == 2
        assert not daemon.logs(level="error")

The `start_*` fixtures are methods of one `Scene` (tests/support/scene.py), which ends all that it
started when the test does. To share servers between tests, make a Scene in a module fixture:

    async with Scene(tmp_path_factory.mktemp("scene")) as scene:
        east = await scene.peer("east")
        yield east, await scene.daemon(kubeconfig=control_plane.kubeconfig)

`control_plane` is shared by a worker's tests and has no controller manager, so nothing collects
garbage. A daemon sees all its namespaces: do not run a module's daemon beside a test's own.
A test that restarts the apiserver, or needs controllers or flags, calls `start_control_plane`,
then `scene.namespace(plane)` and `scene.daemon(kubeconfig=plane.kubeconfig)`.

`scene.daemon` and `command` fork a process that has done its imports (tests/support/forks/). A test
of start-up itself makes a `Daemon`, or runs `PROGRAM`.
"""

import os
import signal

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support", "tests.nodes", "tests.faults.harness.stage")

from lab.host import debian  # noqa: E402
from lab.host.process import NO_PROBES  # noqa: E402
from lab.servers.etcd import VERSION_VARIABLE  # noqa: E402
from tests.support.clients import CRDS, Kubectl, install_crd  # noqa: E402
from tests.support.scene import Namespace, Scene, live_daemons  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


# A test needs a server if it uses one of these fixtures, or has the mark `servers`.
_SERVER_FIXTURES = {"control_plane", "plane_with_crds", "nodes_supported", "scene", "offline"}
# Each of these groups needs a control plane with CRDs. Any other module is a group of its own.
_FEATURES = "tests/daemon/features"
_GROUPS = {
    "mcs-parts": (f"{_FEATURES}/mcs/addresses/", f"{_FEATURES}/mcs/exports/"),
    "mcs": (f"{_FEATURES}/mcs/",),
    "steering": (f"{_FEATURES}/steering/", f"{_FEATURES}/status/", "tests/daemon/debug/test_modes"),
    "commands": (
        f"{_FEATURES}/member/",
        f"{_FEATURES}/peers/",
        f"{_FEATURES}/probes/",
        "tests/daemon/admin/",
        "tests/daemon/diagnostics/",
        "tests/daemon/imports/",
        f"{_FEATURES}/authority/",
    ),
}
_LONG_MODULES = ("tests/faults/", "tests/lab/test_command.py", "tests/ship/")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only tests that need no server")


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        items[:] = [item for item in items if not _needs_a_server(item)]
    for item in filter(_needs_a_server, items):
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(_group_of(item)))
    # Long groups go first and short tests last, so that all workers finish together.
    items.sort(key=lambda item: (not _needs_a_server(item), not _is_in_a_long_group(item)))


def _needs_a_server(item):
    marked = item.get_closest_marker("servers") is not None
    return marked or not _SERVER_FIXTURES.isdisjoint(item.fixturenames)


def _group_of(item):
    """One worker runs a whole group, so that the group's servers start only once."""
    for name, paths in _GROUPS.items():
        if item.nodeid.startswith(paths):
            return name
    return item.module.__name__


def _is_in_a_long_group(item):
    return _group_of(item) in _GROUPS or item.nodeid.startswith(_LONG_MODULES)


def pytest_configure(config):
    config.addinivalue_line("markers", "servers: it needs a server or a fetched program")
    if config.getoption("--quick"):  # so that a test which lacks the mark fails, and says why
        os.environ["CLUSTERMESH_LAB_CACHE"] = "/dev/null/this-test-needs-the-mark-servers"
    # Cilium ships etcd 3.5 and later, and only Debian offers us one.
    if debian.release():
        os.environ.setdefault(VERSION_VARIABLE, "3.5")
    for name in list(os.environ):
        if name.startswith(("KUBECONFIG", "KUBERNETES_SERVICE_", "CLUSTERMESH_SYNC_")):
            del os.environ[name]
    os.environ.update(NO_PROBES)
    # CPU limits the tests. This saves a quarter of each kube-apiserver's, for about 100 MiB more.
    os.environ.setdefault("GOGC", "300")
    # Linux shares the CPU between sessions, and each server has one. In a single session, all
    # workers together would get as much as one server, and their relays and probes would lag.
    if hasattr(config, "workerinput"):
        os.setsid()
    # Children inherit an ignored signal, as under nohup or `&`, but not a handler.
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for daemon in live_daemons:
            tail = "\n".join(line[:600] for line in daemon.output().splitlines()[-80:])
            report.sections.append((f"{daemon.name}: {daemon.log}", tail))
    return report


@pytest.fixture(scope="session")
async def control_plane(tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("shared")) as scene:
        yield await scene.control_plane()


@pytest.fixture(scope="session")
async def plane_with_crds(tmp_path_factory):
    """The `control_plane` of tests whose CRDs, ServiceCIDRs or `cleanup` reach all of it."""
    async with Scene(tmp_path_factory.mktemp("crds")) as scene:
        plane = await scene.control_plane()
        await install_crd(plane, CRDS)
        yield plane


@pytest.fixture
def kubectl(control_plane, namespace):
    return Kubectl(control_plane, namespace.name)


@pytest.fixture
def api(control_plane):
    """The shared control plane's administrator, for plain dicts (lab/clients/api.py)."""
    return control_plane.api


@pytest.fixture
async def namespace(control_plane):
    async with Namespace(control_plane) as namespace:
        yield namespace


@pytest.fixture
async def scene(tmp_path):
    async with Scene(tmp_path) as scene:
        yield scene


@pytest.fixture
async def watcher(namespace, scene):
    """Records every change to the imported slices of `namespace` (lab/clients/slices.py)."""
    return await scene.watcher(namespace)


@pytest.fixture
def config_dir(scene):
    return scene.config


@pytest.fixture
def start_control_plane(scene):
    return scene.control_plane


@pytest.fixture
def start_mesh_etcd(scene):
    return scene.mesh_etcd


@pytest.fixture
def start_peer(scene):
    return scene.peer


@pytest.fixture
def start_relay(scene):
    return scene.relay


@pytest.fixture
async def start_daemon(control_plane, namespace, scene):
    """Starts a daemon on the shared control plane, and waits for /readyz unless `ready=False`.

    With `leader_election=True` its Lease is in `namespace`.
    """
    daemons = []

    async def start(*flags, leader_election=False, **options):
        options.setdefault("kubeconfig", control_plane.kubeconfig)
        options.setdefault("lease_namespace", namespace.name if leader_election else None)
        daemons.append(await scene.daemon(*flags, **options))
        return daemons[-1]

    yield start
    # Before the namespace is emptied, or they would repair its slices.
    for daemon in daemons:
        await daemon.kill()
