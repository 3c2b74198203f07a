"""Runs a command on a pseudo-terminal, types keys, and waits for what it draws."""

import asyncio
import os
import pty
import re
import subprocess
import termios
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from lab.errors import LabError
from lab.host.process import clean_environment

_ESCAPE = re.compile(rb"\x1b\[[0-9;?<>=$]*[A-Za-z]")
_TIMEOUT = 60


class Terminal:
    """`output` has all that the command has written since `forget`."""

    def __init__(self, process: "subprocess.Popen[bytes]", keyboard: int) -> None:
        self.process, self.keyboard = process, keyboard
        self.output = b""
        self._has_news = asyncio.Event()

    def read(self) -> None:
        with suppress(BlockingIOError):
            self.output += os.read(self.keyboard, 1 << 16)
        self._has_news.set()

    def forget(self) -> None:
        self.output = b""

    async def until_drawn(self, text: str) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT):
                while text.encode() not in _ESCAPE.sub(b"", self.output):
                    self._has_news.clear()
                    await self._has_news.wait()
        except TimeoutError:
            last = _ESCAPE.sub(b"", self.output)[-3000:].decode(errors="replace")
            raise LabError(f"{text!r} was not drawn. The last output was:\n{last}") from None

    async def press(self, keys: str, expected: str) -> float:
        """Types the keys, and returns the seconds until the text is drawn."""
        self.forget()
        started = time.perf_counter()
        os.write(self.keyboard, keys.encode())
        await self.until_drawn(expected)
        return time.perf_counter() - started


@asynccontextmanager
async def on_terminal(
    argv: Sequence[str], env: Mapping[str, str] | None = None
) -> AsyncIterator[Terminal]:
    """Starts the command on a terminal of 80 by 24, and kills it when the block ends."""
    keyboard, device = pty.openpty()
    termios.tcsetwinsize(device, (24, 80))
    os.set_blocking(keyboard, False)
    variables = clean_environment() | {"TERM": "xterm-256color", **(env or {})}
    process = subprocess.Popen(  # noqa: ASYNC220 (it must not wait for the loop's child watcher)
        argv, stdin=device, stdout=device, stderr=device, env=variables, start_new_session=True
    )
    terminal, loop = Terminal(process, keyboard), asyncio.get_running_loop()
    loop.add_reader(keyboard, terminal.read)
    try:
        yield terminal
    finally:
        loop.remove_reader(keyboard)
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(device)
