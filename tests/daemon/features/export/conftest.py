import pytest

from tests.support.exporting import Source
from tests.support.mcs_crds import install_mcs_crds
from tests.support.scene import Scene


@pytest.fixture
async def source(control_plane, scene):
    return await Source.start(scene, control_plane)


@pytest.fixture(scope="session")
async def mcs_plane(tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("exports")) as scene:
        plane = await scene.control_plane(controllers=["endpointslice-controller"])
        await install_mcs_crds(plane)
        yield plane


@pytest.fixture
async def east(mcs_plane, scene):
    """A source that has the ServiceExport CRD and Kubernetes' slice controller, and no daemon."""
    source = await Source.start(scene, mcs_plane)
    yield source
    await source.take_part(None)
