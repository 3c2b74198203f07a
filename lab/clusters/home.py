"""The directory of one lab: its certificates, kubeconfigs and logs."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lab.errors import LabError
from lab.host.files import locked

_MARKER = ".clustermesh-lab"


def default_directory() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state) / "clustermesh-lab"


@contextmanager
def claimed(directory: Path, clusters: list[str]) -> Iterator[None]:
    """Locks the directory against other labs, and removes the last lab's files from it."""
    with ExitStack() as stack:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(locked(directory))
            if not (directory / _MARKER).exists() and any(directory.iterdir()):
                raise LabError(
                    f"{directory} holds files that are not a lab's: "
                    "give --directory an empty or a new one"
                )
            (directory / _MARKER).touch()
        except BlockingIOError as error:
            raise LabError(
                f"a lab is already running in {directory}: stop it, or give another --directory"
            ) from error
        except OSError as error:
            raise LabError(
                f"cannot use {directory}: {error.strerror}. Give another --directory."
            ) from error
        for cluster in clusters:
            shutil.rmtree(directory / cluster, ignore_errors=True)
        yield
