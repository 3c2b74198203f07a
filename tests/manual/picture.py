"""Draws the README's picture of `top`, while it cuts west's Pods off in a running lab with nodes.

Run it as `python -m tests.manual.picture [the lab's directory]`.
"""

import asyncio
import io
import sys
from pathlib import Path

from rich.console import Console
from rich.segment import Segments
from rich.terminal_theme import MONOKAI

from lab.clusters.control import ask_lab
from lab.clusters.home import default_directory
from lab.errors import LabError
from tests.support.paths import ROOT
from tests.support.top import open_top, screen, strips
from tests.support.waits import eventually

PICTURE = ROOT / "docs/operate/top.svg"
SIZE = 92, 26
# Rich's own template loads a font from the web.
TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px Menlo, Consolas, "DejaVu Sans Mono", monospace }}
.{unique_id}-title {{ font: 18px Menlo, Consolas, "DejaVu Sans Mono", monospace }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def as_svg(pilot):
    console = Console(width=pilot.app.size.width, file=io.StringIO(), record=True)
    for strip in strips(pilot):
        console.print(Segments(strip))
        console.line()
    title = "clustermesh-sync top --all-contexts"
    return console.export_svg(title=title, theme=MONOKAI, code_format=TEMPLATE, unique_id="top")


async def draw(directory):
    if not (await ask_lab(directory))["west"].nodes:
        raise LabError("this lab has no Pods to cut off: start it with --nodes")
    async with open_top(f"--kubeconfig={directory}/kubeconfig", "--all-contexts", size=SIZE) as top:
        await eventually(lambda: "Pods reachable on 6 of 6" in screen(top))
        await ask_lab(directory, "cut-pods", "west")
        try:
            await eventually(lambda: "Pods reachable on 2 of 6" in screen(top))
            await eventually(lambda: "it affects" in " ".join(screen(top).split()))
            await top.pause(2)  # for the other clusters' services to follow
            PICTURE.write_text(as_svg(top))
        finally:
            await ask_lab(directory, "heal", "west")


if __name__ == "__main__":
    try:
        asyncio.run(draw(Path(sys.argv[1]) if sys.argv[1:] else default_directory()))
    except LabError as error:
        sys.exit(f"Error: {error}")
