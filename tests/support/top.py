"""Opens `top` without a terminal, and reads its screen."""

from contextlib import AsyncExitStack, asynccontextmanager
from itertools import takewhile

from typer.main import get_command

from daemon.cli import app
from daemon.cli.options.ask import TopOptions
from daemon.cli.top.app import Top
from daemon.fleet.follow import Follower
from lab.waiting import background


def options_from(*flags):
    context = get_command(app).commands["top"].make_context("top", list(flags))
    return TopOptions(command_line=context, **context.params)


@asynccontextmanager
async def open_top(*flags, follower=None, size=(80, 24)):
    """Yields Textual's pilot. Without a `follower`, it asks the daemons that the flags name."""
    options = options_from(*flags)
    real = Follower(options.targets())
    async with AsyncExitStack() as stack:
        if follower is None:
            await stack.enter_async_context(background(real.run()))
        yield await stack.enter_async_context(Top(follower or real, options).run_test(size=size))


def strips(pilot):
    """The screen as Textual would send it to the terminal."""
    return pilot.app.screen._compositor.render_strips()


def screen(pilot):
    return "\n".join(strip.text.rstrip() for strip in strips(pilot))


def selected(pilot):
    """The words of the line that the cursor is on."""
    lines = (s for s in strips(pilot) if all(each.style.reverse for each in s if each.text))
    return " ".join(word for strip in lines for word in strip.text.split())


def section(pilot, title):
    """The lines under one of the first screen's headings, with single spaces."""
    text = screen(pilot).partition(f"\n{title} ")[2].splitlines()[1:-1]
    return [
        " ".join(line.split()) for line in takewhile(lambda line: "──" not in line, text) if line
    ]
