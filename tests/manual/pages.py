"""Reads the commands of a page of the manual, and runs them as a user would."""

import os
import pty
import re
import sys
from pathlib import Path

from lab.host import tools
from lab.host.process import output_of
from tests.support.paths import ROOT


def commands(page, heading):
    """The shell blocks of the sections whose headings match that pattern, as one script."""
    sections = (ROOT / "docs" / page).read_text().split("\n## ")
    chosen = "".join(section for section in sections if re.match(heading, section))
    script = "".join(re.findall(r"```sh\n(.*?)```", chosen, re.DOTALL))
    assert script, f"{page} has no commands under {heading}"
    return script


async def environment(home, **variables):
    folders = [(await tools.program(name)).parent for name in ("kubectl", "helm", "etcd")]
    path = os.pathsep.join(map(str, [*folders, Path(sys.executable).parent, os.environ["PATH"]]))
    return {"PATH": path, "HOME": str(home), **variables}


async def run_script(script, env, cwd):
    """Runs it with a terminal on which the user says yes once, and returns what it printed."""
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"y\n")
        script = f"exec < {os.ttyname(terminal)}\n{script}"
        return await output_of("bash", "-ec", script, env=env, cwd=cwd)
    finally:
        os.close(keyboard)
        os.close(terminal)
