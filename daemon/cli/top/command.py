"""Runs `top`: the live view on a terminal, or else one frame."""

import asyncio
import gc
import io
import os
import shutil
import signal
import sys
import time
from dataclasses import replace

from rich.console import Console
from rich.segment import Segments

from daemon.cli.ask.session import mention_skipped, run, with_fixes
from daemon.cli.options.ask import TopOptions
from daemon.cli.output import Format, print_aside, print_data
from daemon.cli.top.bars import verdict_lines
from daemon.cli.top.overview import printed_page
from daemon.cli.top.page import View
from daemon.fleet.data import services_data, status_data
from daemon.fleet.follow import Follower
from daemon.fleet.model import Fleet
from kube.credentials.exec_plugin import terminal_is_taken

_MOST_PRINTED_SERVICES = 20
_PIPE_WIDTH = 100


def show(options: TopOptions) -> int:
    # Each full collection would walk every cell of every service, and hold up the keys meanwhile.
    gc.set_threshold(10_000, 20, 50)
    if not options.once and options.output is Format.TABLE and _has_terminal():
        return asyncio.run(_show_live(options))
    fleet = with_fixes(run(Follower(options.targets()).once()), options)
    mention_skipped(fleet.skipped, none_left=not fleet.clusters)
    if options.output is Format.TABLE:
        _print_frame(fleet)
    else:
        print_data(services_data(fleet, fleet.services) | status_data(fleet), options.output)
    return fleet.exit_status


def _has_terminal() -> bool:
    """Textual reads stdin, and draws on stderr."""
    return all(map(os.isatty, (0, 1, 2))) and os.environ.get("TERM") != "dumb"


async def _show_live(options: TopOptions) -> int:
    from daemon.cli.top.app import Top  # slow to import, and one frame does not need it

    warnings: dict[str, None] = {}
    follower = Follower([replace(each, warn=warnings.setdefault) for each in options.targets()])
    app = Top(follower, options)
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the terminal is restored
        asyncio.get_running_loop().add_signal_handler(number, app.exit)
    terminal_is_taken.set(True)
    async with asyncio.TaskGroup() as group:
        following = group.create_task(follower.run())
        # Without the mouse, the terminal's own selection works, with which a fix is copied.
        await app.run_async(mouse=False)
        following.cancel()
    for text in warnings:
        print_aside(f"Warning: {text}")
    return app.return_code or 0


def _print_frame(fleet: Fleet) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the locale may lack the rules' characters
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPE_WIDTH
    view = View(fleet, time.time(), width)
    page = printed_page(view, _MOST_PRINTED_SERVICES)
    console = Console(soft_wrap=True)
    for each in (*verdict_lines(view), [], *(text for _, text in page.rows())):
        console.print(Segments(each))
        console.line()
