"""The daemon, with its verdicts and declared drains read from a file, so that it dials nothing."""

import asyncio
import json
import os
from pathlib import Path
from unittest.mock import patch

from daemon.cli import main as run_command
from daemon.imports.health import ClusterHealth, PodNetwork, Reach
from lab.servers.daemons import PROGRAM

_VARIABLE = "GIVEN_HEALTH"


class GivenHealth:
    """The test's side of the file. Daemons see a change within a twentieth of a second."""

    def __init__(self, path):
        self._path = path
        self._clusters = {}
        path.write_text("{}")

    def give_to(self, daemon, module="tests.faults.harness.given_health"):
        """Changes the command of a daemon that has not been started."""
        daemon.argv[len(PROGRAM) - 1] = module
        daemon.env |= {"PYTHONPATH": str(Path(__file__).parents[3]), _VARIABLE: str(self._path)}
        return daemon

    def set(self, cluster, *, reachable=True, drain=None):
        self._clusters[cluster] = Reach.REACHABLE if reachable else Reach.UNREACHABLE, drain
        draft = self._path.with_suffix(".new")
        draft.write_text(json.dumps(self._clusters))
        draft.replace(self._path)


class _HealthFromFile(ClusterHealth):
    def __init__(self):
        super().__init__()
        asyncio.get_running_loop().call_soon(self._read)

    def _read(self):
        for cluster, (reach, drain) in json.loads(Path(os.environ[_VARIABLE]).read_text()).items():
            self.set_pod_network(cluster, PodNetwork(Reach(reach)))
            self.set_declared_drain(cluster, drain)
        asyncio.get_running_loop().call_later(0.05, self._read)


def main():
    with patch("daemon.imports.peers.ClusterHealth", _HealthFromFile):
        run_command()


if __name__ == "__main__":
    main()
