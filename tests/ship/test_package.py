"""The project, installed as a user would, with nothing but its declared dependencies."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from uv import find_uv_bin

from lab.host.process import Process

ROOT = Path(__file__).parents[2]


def call(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def files_in(chart):
    files = (path for path in chart.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(chart) for path in files}


def wheel(directory):
    call(find_uv_bin(), "build", "--wheel", f"--python={sys.executable}", "-o", directory, ROOT)
    return next(directory.glob("*.whl"))


def repository(directory):
    """A new one, since this copy may have no history, or changes that are not in it."""
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    for package in build["targets"]["wheel"]["only-include"]:
        shutil.copytree(ROOT / package, directory / package)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, directory)
    git = ("git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@example.com")
    call(*git, "init")
    call(*git, "add", ".")
    call(*git, "commit", "--no-verify", "--no-gpg-sign", "--message=All")
    return f"git+{directory.as_uri()}"


@pytest.mark.parametrize("source", [wheel, repository])
async def test_an_installed_copy_syncs_from_outside_the_checkout(
    source, tmp_path, monkeypatch, scene, namespace, control_plane
):
    uv, venv = find_uv_bin(), tmp_path / "venv"
    call(uv, "venv", f"--python={sys.executable}", venv)
    pins = f"--constraint={ROOT / 'requirements.lock'}"
    call(uv, "pip", "install", f"--python={venv}", pins, source(tmp_path / "source"))

    monkeypatch.chdir(venv)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    find_chart = "from daemon.admin.mesh.join.helm import CHART; print(CHART, end='')"
    chart = Path(call(venv / "bin/python", "-c", find_chart))
    assert chart.is_relative_to(venv.resolve())
    assert files_in(chart) == files_in(ROOT / "helm/clustermesh-sync")

    east = await scene.peer("east")
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    argv = [venv / "bin/clustermesh-sync", "run", "--cluster-name=local"]
    argv += [f"--clustermesh-config={scene.config.path}", f"--lease-namespace={namespace.name}"]
    argv += ["--debug-address=127.0.0.1:0", "--http-address=127.0.0.1:0"]
    env = {"KUBECONFIG": str(control_plane.kubeconfig)}
    daemon = await scene.follow(Process("the installed daemon", argv, tmp_path / "log", env))

    assert await daemon.until(namespace.addresses, "it wrote a slice") == ["10.1.0.1"]
    assert await daemon.stop() == 0
    assert "Traceback" not in daemon.output()
