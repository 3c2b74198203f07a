import pytest

from tests.support.mesh.remote_members import Home


@pytest.fixture(scope="session")
def control_plane(plane_with_crds):
    return plane_with_crds


@pytest.fixture
async def home(scene, control_plane):
    return await Home.create(scene, control_plane)
