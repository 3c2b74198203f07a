"""What real nodes need of the machine: root, namespaces, and programs."""

import os
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from lab.errors import LabError
from lab.host import debian, tools
from lab.host.process import output_of

CHART = Path(__file__).parents[2] / "helm" / "clustermesh-sync"
# Each node mounts an empty tmpfs on these folders, which hides the machine's files in them.
PRIVATE_FOLDERS = ("/run", "/var/lib", "/var/log")

_PACKAGES = (
    "busybox-static",
    "conntrack",
    "containerd",
    "containernetworking-plugins",
    "iproute2",
    "iptables",
    "nftables",
    "runc",
)
_PINNED = ("etcd", "kubelet", "kubectl", "coredns", "helm")
_SYSTEM_PATH = ("usr/sbin", "usr/bin", "sbin", "bin")


async def require_support() -> None:
    """Raises a LabError that says why this process cannot run nodes, if it cannot."""
    if os.geteuid() != 0:
        raise LabError(
            "--nodes needs root, to make namespaces and run containers. "
            "Run it with sudo, or leave --nodes out for the lab that needs none."
        )
    if missing := [name for name in ("apt-get", "nsenter", "unshare") if not shutil.which(name)]:
        raise LabError(f"--nodes needs {' and '.join(missing)}, as on Debian or Ubuntu")
    if not CHART.is_dir():
        raise LabError("--nodes installs the chart of a checkout: there, run make lab ARGS=--nodes")
    try:
        await output_of("unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true")
    except LabError as error:
        raise LabError(
            "--nodes needs namespaces, which this machine refuses. A container must be privileged."
        ) from error


def require_visible(*paths: Path) -> None:
    for path in paths:
        if any(path.resolve().is_relative_to(folder) for folder in PRIVATE_FOLDERS):
            raise LabError(
                f"the nodes cannot see {path}: use a folder outside {', '.join(PRIVATE_FOLDERS)}"
            )


@dataclass(frozen=True)
class Programs:
    """The unpacked Debian packages, and the environment in which their programs run."""

    root: Path
    env: dict[str, str]

    def path(self, name: str) -> Path:
        found = shutil.which(name, path=self.env["PATH"])
        assert found, f"{self.root} lacks {name}"
        return Path(found)


async def fetch_programs() -> Programs:
    for name in _PINNED:
        await tools.program(name)
    root = await debian.packages("node-programs", _PACKAGES)
    # Installing the package would make these links.
    for family in ("iptables", "ip6tables"):
        for suffix in ("", "-save", "-restore"):
            link = root / "usr" / "sbin" / f"{family}{suffix}"
            if not link.is_symlink():
                link.symlink_to("xtables-nft-multi")
    libraries = f"lib/{sysconfig.get_config_var('MULTIARCH')}"
    folders = [base / folder for base in (root, Path("/")) for folder in _SYSTEM_PATH]
    env = {
        "PATH": os.pathsep.join(map(str, folders)),
        "LD_LIBRARY_PATH": f"{root}/usr/{libraries}:{root}/{libraries}",
        "XTABLES_LIBDIR": f"{root}/usr/{libraries}/xtables",
    }
    return Programs(root, env)
