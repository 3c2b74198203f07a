import pytest

from tests.support.clients import CRDS, install_crd
from tests.support.importing import Shop, start_mesh
from tests.support.mcs_crds import install_mcs_crds
from tests.support.scene import Scene


@pytest.fixture(scope="session")
async def control_plane(tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("mcs")) as scene:
        plane = await scene.control_plane(
            flags=["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]
        )
        await install_crd(plane, CRDS)
        await install_mcs_crds(plane)
        yield plane


@pytest.fixture(scope="module")
async def mesh(request, control_plane, tmp_path_factory):
    """The peers and the daemon of a module. Any `FLAGS` and `RIGHTS` are the daemon's."""
    async with Scene(tmp_path_factory.mktemp("mesh")) as scene:
        flags, rights = (getattr(request.module, name, ()) for name in ("FLAGS", "RIGHTS"))
        yield await start_mesh(scene, control_plane, *flags, rights=rights)


@pytest.fixture
def shop(namespace):
    return Shop(namespace)
