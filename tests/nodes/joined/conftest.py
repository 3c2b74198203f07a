"""Three bare clusters, which are joined by the commands of docs/start/join.md."""

import pytest

from lab.nodes.mesh import PROXY_MODES, NodeMesh, bare_nodes
from tests.manual.pages import commands, environment, run_script
from tests.nodes.joined.shop import REPLICAS, SHOP
from tests.nodes.traffic import traffic_to_imports


class Guide:
    """Runs commands in a shell that is set up as the page says for the lab."""

    def __init__(self, env, home):
        self.env, self.home = env, home
        # Everything that the commands have printed.
        self.printed = []

    async def run(self, script):
        (exports,) = (line for line in commands("start/join.md", "1").split("\n") if ":lab" in line)
        self.printed.append(
            await run_script(f"exec 2>&1\n{exports}\n{script}", self.env, self.home)
        )
        print(self.printed[-1])
        return self.printed[-1]

    async def follow(self, heading):
        return await self.run(commands("start/join.md", heading))


@pytest.fixture(scope="package")
async def bare(nodes_supported, tmp_path_factory):
    async with bare_nodes(tmp_path_factory.mktemp("joined"), PROXY_MODES, in_memory=True) as mesh:
        yield mesh


@pytest.fixture(scope="package")
async def guide(bare, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    return Guide(await environment(home, KUBECONFIG=str(bare.kubeconfig)), home)


@pytest.fixture(scope="package")
async def first_request(guide):
    """Joins east and west, and gives what the page's request printed."""
    await guide.follow("2")
    return await guide.follow("3")


@pytest.fixture(scope="package")
async def while_north_joined(bare, guide, first_request):
    """Adds north, and gives the streams that ran between east and west meanwhile."""
    pair = NodeMesh({name: bare.clusters[name] for name in ("east", "west")}, bare.kubeconfig)
    async with traffic_to_imports(pair) as traffic:
        await guide.follow("Adding")
    return traffic.streams


@pytest.fixture(scope="package")
def mesh(bare, while_north_joined):
    return bare


@pytest.fixture(scope="package")
def east(mesh):
    return mesh.clusters["east"]


@pytest.fixture(scope="package")
def west(mesh):
    return mesh.clusters["west"]


@pytest.fixture(scope="package")
def north(mesh):
    return mesh.clusters["north"]


@pytest.fixture(scope="package")
async def cart(mesh):
    await mesh.export(SHOP, "cart", REPLICAS)


@pytest.fixture(scope="package")
async def follow(mesh, tmp_path_factory):
    """Runs the commands of a section of the manual, with a cluster as the current context."""
    home = tmp_path_factory.mktemp("home")

    async def follow(cluster, page, heading):
        env = await environment(home, KUBECONFIG=str(cluster.kubeconfig))
        await run_script(commands(page, heading), env, home)

    return follow
