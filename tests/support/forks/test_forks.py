"""A forked command behaves as one that was started afresh."""

import signal

import psutil
import pytest

from lab.servers.daemons import PROGRAM
from tests.support.clients import command, run
from tests.support.forks import server


def is_forked(process):
    return server.__name__ in psutil.Process(process.pid).cmdline()


@pytest.mark.parametrize("arguments", [["--version"], ["run", "--no-such-flag"]])
async def test_a_fork_prints_and_exits_as_the_real_command_does(arguments):
    assert await command(*arguments) == await run(*PROGRAM, *arguments)


async def test_a_fork_takes_signals_and_a_changed_library_variable_gives_a_real_process(
    start_daemon,
):
    daemon = await start_daemon()
    assert is_forked(daemon)
    assert await daemon.stop() == 0
    assert daemon.logs("stopping")
    daemon.start()
    assert await daemon.kill() == -signal.SIGKILL
    assert not is_forked(await start_daemon(env={"SSL_CERT_DIR": "/nonexistent"}))
