import pytest

from tests.compatibility.release import RELEASES, install


@pytest.fixture(scope="module", params=RELEASES, ids=lambda commit: commit[:7])
async def release(request):
    return await install(request.param)
