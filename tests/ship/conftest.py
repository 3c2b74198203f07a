import pytest

from tests.ship.commands import Commands


@pytest.fixture
async def offline(tmp_path):
    """helm and kubectl with no cluster."""
    return await Commands.create(tmp_path)
