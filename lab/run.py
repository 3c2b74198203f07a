"""The life of a lab: start, check, show, wait, stop."""

import asyncio
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from lab import demo, report, tools
from lab.checks import wait_for_demo
from lab.control import describe, serving
from lab.errors import LabError
from lab.home import claimed
from lab.mesh import PROGRAMS, Mesh, running_mesh


async def run_lab(directory: Path, daemon_flags: Sequence[str], *, once: bool) -> None:
    _cancel_on_signals()
    try:
        with claimed(directory, list(demo.CLUSTERS)):
            await _run(directory, daemon_flags, once=once)
    except asyncio.CancelledError:
        if once:
            raise LabError("stopped before the check was done") from None
        # After a hang-up there is no terminal to tell.
        if sys.stdout.isatty():
            print(f"\nThe lab has stopped. Its logs stay in {directory} until the next start.")


async def _run(directory: Path, daemon_flags: Sequence[str], *, once: bool) -> None:
    for name in PROGRAMS:
        await tools.program(name)
    print(f"Starting the clusters {', '.join(demo.CLUSTERS)} in {directory}")
    start = time.monotonic()
    async with running_mesh(directory, daemon_flags) as mesh:
        print("Deployed the global services shop/db (headless) and shop/web (ClusterIP) in each")
        await wait_for_demo(mesh)
        print(f"After {time.monotonic() - start:.0f} s, each has these slices from the others:\n")
        clusters = describe(mesh)
        await report.print_slices(clusters)
        print()
        await report.print_answer("east", clusters["east"], f"db.{demo.NAMESPACE}")
        print()
        if once:
            print("OK: every cluster has the endpoints of the others, in its slices and its DNS.")
            return
        async with serving(directory, mesh):
            report.print_guide(clusters, directory)
            print("\nThe lab is running. Ctrl-C stops it.")
            await _report_deaths(mesh)


def _cancel_on_signals() -> None:
    task = asyncio.current_task()
    assert task

    def cancel() -> None:
        # An impatient second Ctrl-C must not break off the clean-up.
        if not task.cancelling():
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # `nohup` asks us to ignore the hang-up.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, cancel)


async def _report_deaths(mesh: Mesh) -> None:
    """The rest goes on, since ending a process is a fair experiment."""
    alive = [process for site in mesh.sites.values() for process in site.processes()]
    while True:
        await asyncio.sleep(1)
        for process in [process for process in alive if not process.running]:
            alive.remove(process)
            status = process.returncode
            print(f"{process.name} ended with status {status}; see {process.log}", file=sys.stderr)
