import pytest

from tests.support.exporting import Source


@pytest.fixture
async def source(control_plane, scene):
    return await Source.start(scene, control_plane)
