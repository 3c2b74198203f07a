"""Container images made from files on this machine, since the nodes reach no registry."""

import compileall
import hashlib
import importlib.metadata
import io
import json
import os
import platform
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

BUSYBOX = "busybox:lab"
REPOSITORY = "clustermesh-sync"
# The chart's default image.
DAEMON = f"{REPOSITORY}:{importlib.metadata.version(REPOSITORY)}"
# What `join` is given in the lab. The first is another name for `DAEMON`.
DAEMON_ALIAS, ETCD = f"{REPOSITORY}:lab", "etcd:lab"

# By path in the image: a file or folder to copy, a script's bytes, or the target of a link.
Files = Mapping[str, Path | bytes | str]

_OUR_PACKAGES = ("clustermesh", "daemon", "kube")
_UNNEEDED = re.compile(r"site-packages|dist-packages|test|idlelib|tkinter|ensurepip|config-.*")
_LAUNCHER = b"#!/bin/python\nfrom daemon.cli import main\nmain()\n"


def write_image(
    archive: Path, tag: str, files: Files, aliases: Sequence[str] = (), **settings: Sequence[str]
) -> Path:
    """Writes a one-layer image, as `docker save` would. Avoid the tag `latest`: kubelets pull it.

    `settings` are those of an image's config, such as `Entrypoint`, `Cmd` and `Env`.
    """
    with tempfile.TemporaryFile() as layer, tarfile.open(archive, "w") as image:
        with tarfile.open(fileobj=layer, mode="w", dereference=True) as content:
            for name, source in files.items():
                _add(content, name, source)
            temporary = tarfile.TarInfo("tmp")
            temporary.type, temporary.mode = tarfile.DIRTYPE, 0o1777
            content.addfile(temporary)
        entry = tarfile.TarInfo("layer.tar")
        entry.size = layer.tell()
        layer.seek(0)
        digest = hashlib.file_digest(layer, "sha256").hexdigest()
        layer.seek(0)
        image.addfile(entry, layer)
        config = {
            "os": "linux",
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "config": {"Env": ["PATH=/bin"], **settings},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [tag, *aliases], "Layers": [entry.name]}]
        _add(image, "config.json", json.dumps(config).encode())
        _add(image, "manifest.json", json.dumps(manifest).encode())
    return archive


def libraries(programs: Iterable[Path]) -> dict[str, Path]:
    """The shared libraries that `programs` load, keyed by their path in the image."""
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    found = re.findall(r"^\t(?:\S+ => )?(/.+) \(0x", listing, re.MULTILINE)
    return {os.path.normpath(path): Path(path) for path in found}


def busybox_files(program: Path) -> Files:
    commands = subprocess.run([program, "--list"], capture_output=True, text=True).stdout.split()
    return {f"/bin/{name}": "busybox" for name in commands} | {"/bin/busybox": program}


def busybox_image(archive: Path, program: Path) -> Path:
    """Writes an image with a shell, `httpd` and `wget`.

    Its default command sleeps, so it also serves as each Pod's sandbox image.
    """
    return write_image(archive, BUSYBOX, busybox_files(program), Cmd=["sleep", "infinity"])


def etcd_image(archive: Path, program: Path) -> Path:
    """Writes an image that is laid out like Kubernetes' own for etcd, and has no shell."""
    files = {**libraries([program]), "/usr/local/bin/etcd": program}
    # etcd 3.4 runs on Arm only when told to.
    arm = ["ETCD_UNSUPPORTED_ARCH=arm64"] if platform.machine() == "aarch64" else []
    return write_image(archive, ETCD, files, Cmd=["etcd"], Env=["PATH=/usr/local/bin", *arm])


def daemon_image(archive: Path, tag: str = DAEMON, packages: Iterable[Path] = ()) -> Path:
    """Writes an image with this Python and the daemon.

    To package another release instead, pass its code and dependencies as `packages`.
    """
    aliases = [] if packages else [DAEMON_ALIAS]
    packages = list(packages or _installed())
    python, stdlib = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    modules = [path for path in stdlib.iterdir() if not _UNNEEDED.fullmatch(path.name)]
    extensions = [file for folder in (*modules, *packages) for file in folder.rglob("*.so")]
    files: Files = {
        **libraries([python, *extensions]),
        **{str(path): path for path in (python, *modules)},
        **{f"/opt/packages/{path.name}": path for path in packages},
        "/bin/python": str(python),
        "/bin/clustermesh-sync": _LAUNCHER,
    }
    env = ["PATH=/bin", "PYTHONPATH=/opt/packages"]
    return write_image(
        archive, tag, files, aliases, Entrypoint=["clustermesh-sync"], Cmd=["run"], Env=env
    )


def _installed() -> set[Path]:
    """The paths of the daemon's packages and their dependencies. It also byte-compiles ours."""
    found = {Path(__file__).parents[2] / name for name in _OUR_PACKAGES}
    for package in found:
        # The Pods' file system is read-only, so each would compile the source again.
        compileall.compile_dir(package, quiet=2)
    pending = [REPOSITORY]
    while pending:
        for distribution in importlib.metadata.distributions(name=pending.pop()):
            names = {file.parts[0] for file in distribution.files or ()} - {"..", "lab"}
            found |= {Path(str(distribution.locate_file(name))) for name in names}
            needs = [need for need in distribution.requires or () if "extra ==" not in need]
            pending += [re.split(r"[^\w.-]", need)[0] for need in needs]
    return {path for path in found if path.exists()}


def _add(archive: tarfile.TarFile, name: str, source: Path | bytes | str) -> None:
    entry = tarfile.TarInfo(name.lstrip("/"))
    entry.mode = 0o755
    if isinstance(source, Path):
        archive.add(source, entry.name, filter=_for_any_user)
    elif isinstance(source, bytes):
        entry.size = len(source)
        archive.addfile(entry, io.BytesIO(source))
    else:
        entry.type, entry.linkname = tarfile.SYMTYPE, source
        archive.addfile(entry)


def _for_any_user(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    # Whole seconds need no extended header, and are all that a .pyc file records.
    entry.mode, entry.uid, entry.gid, entry.mtime = 0o755, 0, 0, int(entry.mtime)
    return None if ".opt-" in entry.name else entry
