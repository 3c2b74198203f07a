"""The numbered steps of docs/walkthrough.md, run as they are written."""

import os
import re

import pytest

from lab import tools
from lab.nodes.images import BUSYBOX
from lab.process import output_of
from tests.ship.commands import ROOT

pytestmark = [pytest.mark.xdist_group("nodes"), pytest.mark.timeout(900)]


async def test_they_end_in_an_answered_request(mesh, tmp_path):
    steps = (ROOT / "docs" / "walkthrough.md").read_text().partition("\n## 1. ")[2]
    script = "".join(re.findall(r"```sh\n(.*?)```", steps, re.DOTALL))
    path = os.pathsep.join([str((await tools.program("kubectl")).parent), os.environ["PATH"]])
    env = {
        "KUBECONFIG": str(mesh.kubeconfig),
        "IMAGE": BUSYBOX,
        "PATH": path,
        "HOME": str(tmp_path),
    }
    printed = await output_of("sh", "-ec", script, env=env)
    assert re.search(r"^hello\.west\.0 +IPv4 +8080 +10\.2\.0\.\d+", printed, re.MULTILINE)
    assert "west says hello" in printed.splitlines()
