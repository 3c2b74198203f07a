"""Two clusters with real nodes, shared by the tests here. A test reads like this:

    async def test_nothing_fails_while_the_daemon_rolls(east, traffic):
        async with traffic.unbroken():
            await east.restart("kube-system", "deployment/clustermesh-sync")

A test leaves the chart as it found it, except in test_upgrade.py, which runs last. The clusters
start after joined/ and test_command.py have ended their own, since idle ones use much CPU.
"""

import os

import pytest

from lab.errors import LabError
from lab.nodes.machine import require_support
from lab.nodes.mesh import running_nodes
from tests.nodes.chart import warnings_about_pods
from tests.nodes.traffic import running_traffic


@pytest.fixture(scope="session")
async def nodes_supported():
    try:
        await require_support()
    except LabError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


@pytest.fixture(scope="package")
async def mesh(nodes_supported, tmp_path_factory):
    modes = {"east": "iptables", "west": "nftables"}
    async with running_nodes(tmp_path_factory.mktemp("nodes"), modes, in_memory=True) as mesh:
        yield mesh


@pytest.fixture(scope="package")
async def install_warnings(mesh):
    """The Warning Events of the first install, before any test has disturbed it."""
    return [text for each in mesh.clusters.values() for text in await warnings_about_pods(each)]


@pytest.fixture(scope="package")
async def traffic(mesh, install_warnings):
    async with running_traffic(mesh) as traffic:
        yield traffic


@pytest.fixture(scope="package")
def east(mesh, install_warnings):
    return mesh.clusters["east"]


@pytest.fixture(scope="package")
def west(mesh, install_warnings):
    return mesh.clusters["west"]
