"""Running a page of the manual."""

import os
import re

from lab.host import tools
from lab.host.process import output_of
from lab.nodes.images import BUSYBOX
from tests.support.paths import ROOT


async def run_steps(page, mesh, home):
    """Runs the commands of its numbered sections as they are written, and gives their output."""
    sections = (ROOT / "docs" / page).read_text().split("\n## ")
    steps = "".join(section for section in sections if section[0].isdigit())
    script = "".join(re.findall(r"```sh\n(.*?)```", steps, re.DOTALL))
    path = os.pathsep.join([str((await tools.program("kubectl")).parent), os.environ["PATH"]])
    env = {"KUBECONFIG": str(mesh.kubeconfig), "IMAGE": BUSYBOX, "PATH": path, "HOME": str(home)}
    return await output_of("sh", "-ec", script, env=env)
