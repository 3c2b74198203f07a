import pytest

from tests.support.clients import CRDS, install_crd
from tests.support.importing import Shop
from tests.support.mcs_crds import install_mcs_crds
from tests.support.scene import Scene


@pytest.fixture(scope="module")
async def control_plane(tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("imports")) as scene:
        plane = await scene.control_plane()
        await install_crd(plane, CRDS)
        await install_mcs_crds(plane)
        yield plane


@pytest.fixture
def shop(namespace):
    return Shop(namespace)
