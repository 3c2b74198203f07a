"""A stand-in for the Dockerfile's base image, for an engine that reaches no registry.

It holds this Python with pip, a shell, the locked wheels and the lab's servers, so that every
step of the Dockerfile runs as written, without a network.
"""

import hashlib
import importlib.metadata
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import tomllib
from pathlib import Path

from lab.host import tools
from tests.ship.commands import ROOT, run

NAME = "clustermesh-test-base"
_SERVERS = ("etcd", "etcdctl", "kube-apiserver", "kube-controller-manager", "coredns")
_ENVIRONMENT = "PATH=/usr/local/bin:/bin LANG=C.UTF-8 PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels"
_LIBRARY = f"/usr/local/lib/python{sysconfig.get_python_version()}"
# What manylinux wheels may assume of the system, beyond what Python itself links.
_SYSTEM_LIBRARIES = r"lib(stdc\+\+|gcc_s|pthread|dl|rt|util|z|resolv|nss_dns|nss_files)\.so\.\d+"
_UNNEEDED = {"site-packages", "test", "idlelib", "tkinter", "EXTERNALLY-MANAGED"}


async def make_base_image():
    files = {**_system(), **_python(), "/wheels": _wheels()}
    for name in _SERVERS:
        program = await tools.program(name)
        for path in (program, program.parents[1] / ".complete"):
            files[f"/opt/lab-cache/{path.relative_to(tools.cache_directory())}"] = path
    _import(files)
    return NAME


def _import(files):
    argv = ["docker", "import", f"--change=ENV {_ENVIRONMENT}", "-", NAME]
    with (
        subprocess.Popen(argv, stdin=subprocess.PIPE) as importer,
        tarfile.open(fileobj=importer.stdin, mode="w|", dereference=True) as archive,
    ):
        for name, source in files.items():
            archive.add(source, name, filter=_needed)
        temporary = tarfile.TarInfo("tmp")
        temporary.type, temporary.mode = tarfile.DIRTYPE, 0o1777
        archive.addfile(temporary)
    assert importer.returncode == 0, "docker import failed"


def _needed(entry):
    path = Path(entry.name)
    if str(path.parent) == _LIBRARY[1:] and (
        path.name in _UNNEEDED or path.name.startswith("config-")
    ):
        return None
    return None if ".opt-" in path.name else entry


def _python():
    files = {"/usr/local/bin/python": Path(sys.executable), _LIBRARY: sysconfig.get_path("stdlib")}
    pip = importlib.metadata.distribution("pip")
    for name in ("pip", f"pip-{pip.version}.dist-info"):
        # Debian's Python looks in dist-packages.
        directory = "dist-packages" if sys.base_prefix == "/usr" else "site-packages"
        files[f"{_LIBRARY}/{directory}/{name}"] = pip.locate_file(name)
    return files


def _system():
    files = {f"/bin/{name}": shutil.which(name) for name in ("sh", "cp", "mkdir")}
    modules = Path(sysconfig.get_path("stdlib"), "lib-dynload").glob("*.so")
    linked = subprocess.run(["ldd", sys.executable, *files.values(), *modules], capture_output=True)
    # The loader keeps its path. The rest go beside libc, where it looks without being told.
    found = re.findall(r"^\s+(\S+ => )?(/\S+) \(0x", linked.stdout.decode(), re.MULTILINE)
    files |= {path: path for named, path in found if not named}
    libraries = {Path(path) for named, path in found if named}
    home = next(path.parent for path in libraries if path.name == "libc.so.6")
    libraries |= {path for path in home.iterdir() if re.fullmatch(_SYSTEM_LIBRARIES, path.name)}
    return files | {str(home / path.name): path for path in libraries}


def _wheels():
    """Downloads them once for each state of the pins."""
    runtime, dev = ROOT / "requirements.lock", ROOT / "requirements-dev.lock"
    backend = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    state = repr((runtime.read_text(), dev.read_text(), backend, sys.version)).encode()
    wheels = tools.cache_directory() / f"wheels-{hashlib.sha256(state).hexdigest()[:12]}"
    if not wheels.exists():
        draft = Path(tempfile.mkdtemp(prefix=".wheels-", dir=wheels.parent))
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
        wanted = ["--requirement", runtime, "--constraint", dev, *backend, "py-rattler"]
        run(*download, "--dest", draft, *wanted)
        draft.rename(wheels)
    return wheels
