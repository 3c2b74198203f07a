import pytest

from tests.support.steering import POLICIES


@pytest.fixture(scope="session")
def control_plane(plane_with_crds):
    return plane_with_crds


@pytest.fixture(autouse=True)
async def _no_policy_is_left(api):
    yield
    await api.request("DELETE", POLICIES)
