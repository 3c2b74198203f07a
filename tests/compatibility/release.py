"""Installs earlier releases from this repository's history, beside today's code.

release = await install(RELEASES[0])
await run(*release.program, "status")     # its `clustermesh-sync`
helm("install", "sync", release.chart)
"""

import asyncio
import fcntl
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from lab.host import tools
from lab.servers.daemons import PROGRAM

# The commit of each release, oldest first.
RELEASES = (
    "5ef486204c79014dbd41711d190bee215561c154",
    "122bc5ab5070ce089ea17da39649a09fef62f2da",
)

_ROOT = Path(__file__).parents[2]


class ReleaseError(Exception):
    """A release could not be installed."""


@dataclass(frozen=True)
class Installation:
    """One version of the project: its source tree, and the Python command that imports it."""

    source: Path
    python: tuple[str, ...]
    commit: str = ""  # of a release

    @property
    def program(self):
        """The start of a `clustermesh-sync` command line."""
        return (*self.python, "-m", "daemon")

    @property
    def chart(self):
        return self.source / "helm" / "clustermesh-sync"

    @property
    def packages(self):
        """What a release's environment has installed, for `lab.nodes.images.daemon_image`."""
        return list(Path(self.python[0]).parents[1].glob("lib/python*/site-packages/*"))

    def runs(self, process):
        """Makes a `lab.servers.daemons` Daemon or Exporter run this version, and returns it."""
        process.argv[: len(PROGRAM)] = self.program
        return process


TODAY = Installation(_ROOT, (sys.executable,))


async def install(commit):
    """The release at `commit`, with its own locked dependencies. It is kept in the lab's cache."""
    prefix = tools.cache_directory() / f"release-{commit[:12]}-{sys.implementation.cache_tag}"
    source, python = prefix / "source", prefix / "venv" / "bin" / "python"
    await asyncio.to_thread(_install_once, commit, prefix, source, python)
    # Without -I, the working directory would put today's packages ahead of the release's.
    return Installation(source, (str(python), "-I"), commit)


def _install_once(commit, prefix, source, python):
    complete = prefix / ".complete"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # `python` is a link, which breaks if the interpreter that made it is removed.
        if complete.exists() and python.exists():
            return
        _require_in_history(commit)
        shutil.rmtree(prefix, ignore_errors=True)
        source.mkdir(parents=True)
        _run("tar", "-x", "-C", source, stdin=_run("git", "-C", _ROOT, "archive", commit))
        uv = (sys.executable, "-m", "uv", "--quiet")
        _run(*uv, "venv", "--no-project", f"--python={sys.executable}", python.parents[1])
        packages = (f"--requirement={source / 'requirements.lock'}", source)
        _run(*uv, "pip", "install", f"--python={python}", "--compile-bytecode", *packages)
        complete.touch()


def _require_in_history(commit):
    try:
        _run("git", "-C", _ROOT, "cat-file", "-e", f"{commit}^{{commit}}")
    except ReleaseError as error:
        raise ReleaseError(
            f"release {commit[:7]} is not in the history of {_ROOT}. In a shallow clone, run "
            "`git fetch --unshallow`; in a copy without history, clone the repository instead."
        ) from error


def _run(*argv, stdin=b""):
    done = subprocess.run(argv, input=stdin, capture_output=True)
    if done.returncode:
        raise ReleaseError(f"{' '.join(map(str, argv))} failed:\n{done.stderr.decode()}")
    return done.stdout
