"""Programs from Debian's packages, unpacked into the user's cache and never installed.

apt works on package lists of its own, so this needs no root and changes nothing on the machine.
"""

import platform
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lab.errors import LabError
from lab.host import tools
from lab.host.process import output_of

# The first Debian release that has etcd 3.5. Its binary also runs on the release before.
_ETCD_RELEASE = "trixie"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def release() -> str:
    """The machine's Debian code name, such as bookworm. Empty if it does not run Debian."""
    with suppress(OSError):
        system = platform.freedesktop_os_release()
        if system["ID"] == "debian":
            return system.get("VERSION_CODENAME", "")
    return ""


async def packages(folder: str, names: Sequence[str]) -> Path:
    """Unpacks Debian packages, and any libraries they need, and returns their root folder."""

    async def fetch(prefix: Path, _: int) -> None:
        install = ["install", "--download-only", "--reinstall", "--no-install-recommends", "--yes"]
        await _unpack(prefix, install, names)

    return (await tools.cached(folder, "usr", fetch)).parent


async def etcd() -> Path:
    """Returns the path of etcd 3.5. The first call fetches it from the machine's Debian mirror."""

    async def fetch(prefix: Path, _: int) -> None:
        source = f"deb [signed-by={_KEYRING}] {await _mirror()} {_ETCD_RELEASE} main\n"
        await _unpack(prefix, ["download"], ["etcd-server"], source)

    return await tools.cached("etcd-3.5", "usr/bin/etcd", fetch)


async def _mirror() -> str:
    if not release():
        raise LabError("etcd 3.5 comes from Debian, which this machine does not run: use 3.4")
    # Other vendors' repositories may use the release's name, but have no `-updates`.
    for suite in (f"{release()}-updates", release()):
        query = ["indextargets", "--no-release-info", "--format=$(REPO_URI)", f"Release: {suite}"]
        if found := (await output_of("apt-get", *query)).split():
            return found[0]
    raise LabError(f"apt has no source for Debian {release()}: add one, or use etcd 3.4")


async def _unpack(
    prefix: Path, command: Sequence[str], names: Sequence[str], source: str = ""
) -> None:
    """Downloads packages with the apt `command`, and extracts them into `prefix`.

    `source` is a line of a sources.list. Without it, the machine's own sources are used.
    """
    if not shutil.which("apt-get"):
        raise LabError(f"fetching {', '.join(names)} needs apt-get, as on Debian or Ubuntu")
    print(f"Fetching {', '.join(names)} with apt into {prefix}", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=prefix.parent) as name:
        work = Path(name)
        for folder in ("lists/partial", "archives/partial"):
            (work / folder).mkdir(parents=True)
        options = {
            "Dir::State::Lists": work / "lists",
            "Dir::State::extended_states": work / "states",
            "Dir::Cache": work,
            "Dir::Log": work,
            "Debug::NoLocking": "true",
        }
        if source:
            (work / "sources.list").write_text(source)
            options |= {
                "Dir::Etc::SourceList": work / "sources.list",
                "Dir::Etc::SourceParts": "/dev/null",
                "Dir::State::status": "/dev/null",
            }
        apt = ["apt-get", "--quiet", *(f"--option={key}={value}" for key, value in options.items())]
        # A source that we do not need may be broken. If one that we need is, the next step fails.
        with suppress(LabError):
            await output_of(*apt, "update")
        try:
            await output_of(*apt, *command, *names, cwd=work / "archives")
        except LabError as error:
            raise LabError(
                f"cannot fetch {', '.join(names)}: {str(error).splitlines()[-1]}\n"
                "The first run needs the network: check that `apt-get update` works."
            ) from error
        for archive in (work / "archives").glob("*.deb"):
            await output_of("dpkg-deb", "--extract", archive, prefix)
