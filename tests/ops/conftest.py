import pytest

from tests.support.clients import Kubectl, install_crd
from tests.support.scene import Scene


@pytest.fixture(scope="session")
async def control_plane(tmp_path_factory):
    """Replaces the usual one here, since the CRD, ServiceCIDRs and `cleanup` reach all of it."""
    async with Scene(tmp_path_factory.mktemp("ops")) as scene:
        plane = await scene.control_plane()
        await install_crd(plane)
        yield plane


@pytest.fixture
def kubectl(control_plane, namespace):
    return Kubectl(control_plane, namespace.name)
