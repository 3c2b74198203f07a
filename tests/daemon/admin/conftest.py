import asyncio

import pytest
from typer.testing import CliRunner

from daemon.admin import cleanup as safety
from daemon.cli import app
from tests.daemon.admin.cleaning import LEASES
from tests.support.clients import Ran


@pytest.fixture(scope="session")
def control_plane(plane_with_crds):
    return plane_with_crds


@pytest.fixture
async def no_leases(api):
    """Also those that other tests' daemons died holding."""
    for lease in await api.items(*LEASES):
        if lease["metadata"]["name"] == "clustermesh-sync":
            await api.delete(lease)


@pytest.fixture
def cleanup(control_plane, config_dir, monkeypatch):
    monkeypatch.setattr("daemon.cli.cleanup._WATCH_FOR_RETURN", 0)
    monkeypatch.setattr(safety, "_WATCH_FOR_RENEWAL", 0)

    async def run(*flags):
        usual = [
            f"--kubeconfig={control_plane.kubeconfig}",
            f"--clustermesh-config={config_dir.path}",
        ]
        argv = ["cleanup", *usual, *flags]
        result = await asyncio.to_thread(CliRunner().invoke, app, argv, catch_exceptions=False)
        return Ran(result.exit_code, result.stdout, result.stderr)

    return run
