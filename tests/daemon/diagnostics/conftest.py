import pytest


@pytest.fixture(scope="session")
def control_plane(plane_with_crds):
    return plane_with_crds
