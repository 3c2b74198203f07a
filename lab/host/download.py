"""Installs one conda-forge package. `tools` runs this as a process of its own.

rattler's threads cannot be cancelled, and panic if Python ends before they do.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

from lab.host.tools import CACHE_VARIABLE


async def install(package: str, version: str, prefix: Path, downloads: Path) -> str:
    """Installs the package into `prefix`. Returns an error message, or "" on success."""
    try:
        import rattler
        from rattler import exceptions
    except ImportError:
        return (
            f"fetching {package} needs the `lab` extra: in the checkout, run pip install '.[lab]'"
        )
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [f"{package}=={version}"],
            gateway=rattler.Gateway(cache_dir=prefix.parent / ".index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads)
    except exceptions.SolverError as error:
        return f"conda-forge has no {package} {version} for this machine: {error}"
    except (exceptions.GatewayError, exceptions.InstallerError, exceptions.IoError) as error:
        return (
            f"cannot fetch {package} {version} from conda-forge: {str(error).strip()}\n"
            "The first run needs the network: check it, HTTPS_PROXY and SSL_CERT_FILE, "
            f"or set {CACHE_VARIABLE} to a copy of another machine's cache."
        )
    return ""


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    package, version, prefix, downloads = sys.argv[1:]
    problem = asyncio.run(install(package, version, Path(prefix), Path(downloads)))
    print(problem, end="", flush=True)
    os._exit(1 if problem else 0)
