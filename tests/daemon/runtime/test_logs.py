"""Logging is set up once for a process, so each case gets its own."""

import json
import subprocess
import sys

import pytest

HOSTILE = "a\nb\x1b[2J\x7f\x9b\u202e c"


def command(log_format, code):
    setup = (
        "import logging, time, structlog; from daemon.runtime.logging import logs; "
        f"logs.configure('info', {log_format!r}); log = structlog.get_logger()\n"
    )
    return [sys.executable, "-c", setup + code]


def logged(log_format, code):
    done = subprocess.run(command(log_format, code), capture_output=True, check=True)
    return done.stderr.decode().split("\n")[:-1]


def test_text_is_one_line_an_event_with_nothing_for_a_terminal_to_act_on():
    code = f"""
log.debug("hidden")
log.info("seen", key=("shop", "db"), ok=True, words="two words")
log.warning("remote", value={HOSTILE!r})
logging.getLogger("library").error({HOSTILE!r})
log.error("bug", exc_info=ValueError({HOSTILE!r}))
"""
    lines = logged("text", code)
    assert lines[0].endswith('Z level=info event=seen key=shop/db ok=true words="two words"')
    assert len(lines) == 4
    for line in lines[1:]:
        assert line.isprintable()
        assert ascii(HOSTILE)[1:-1] in line


def test_json_keeps_the_text_and_escapes_it():
    (line,) = logged("json", f"log.warning('remote', value={HOSTILE!r})")
    assert line.isprintable()
    assert json.loads(line).items() >= {"level": "warning", "value": HOSTILE}.items()


def test_a_handshake_that_ends_on_a_closed_connection_is_no_error():
    code = """
closed = "unable to perform operation on <TCPTransport closed=True>; the handler is closed"
for error in (RuntimeError(closed), ConnectionResetError(), RuntimeError("a bug")):
    logging.getLogger("asyncio").error("Fatal error on SSL protocol", exc_info=error)
"""
    (line,) = logged("json", code)
    assert json.loads(line)["exception"] == "RuntimeError: a bug"


def test_a_flood_from_one_cluster_is_cut_and_counted_and_silences_no_other():
    code = """
for _ in range(100): log.warning("bad", cluster="east")
log.warning("bad", cluster="west")
time.monotonic = lambda now=time.monotonic(): now + 31
log.warning("bad", cluster="east")
"""
    lines = [json.loads(line) for line in logged("json", code)]
    seen = [(line["cluster"], line.get("suppressed")) for line in lines]
    assert seen == [("east", None)] * 10 + [("west", None), ("east", 90)]


def test_a_librarys_error_stays_an_error_also_among_its_warnings():
    code = """
library = logging.getLogger("library")
for _ in range(100): library.warning("noise")
library.error("broken")
library.log(45, "%d", "a level and a format of its own")
library.critical("worse")
"""
    levels = [json.loads(line)["level"] for line in logged("json", code)]
    assert levels == ["warning"] * 10 + ["error", "error", "critical"]


def test_what_python_would_print_itself_is_logged():
    code = """
import threading, warnings
warnings.warn("old")
class Broken:
    def __del__(self): 1 / 0
Broken()
thread = threading.Thread(target=lambda: 1 / 0); thread.start(); thread.join()
"""
    levels = [json.loads(line)["level"] for line in logged("json", code)]
    assert levels == ["warning", "error", "error"]


def test_the_throttle_forgets_quiet_subjects_and_not_a_noisy_one():
    code = """
for number in range(10_000):
    log.warning("bad", cluster=number)
    log.warning("bad", cluster="noisy")
log.info("kept", subjects=len(structlog.get_config()["processors"][0]._windows))
"""
    lines = [json.loads(line) for line in logged("json", code)]
    assert sum(line.get("cluster") == "noisy" for line in lines) == 10
    assert lines[-1]["subjects"] < 5000


@pytest.mark.parametrize("blocking", [True, False])
def test_each_line_of_a_flood_that_nobody_reads_is_written_or_reported_as_lost(blocking):
    code = f"""
import os; os.set_blocking(2, {blocking})
for _ in range(5000): log.info("line", text="x" * 1000)
print(flush=True); input()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command("json", code), **pipes) as child:
        child.stdout.readline()
        _, text = child.communicate(b"\n")
    lines = [json.loads(line) for line in text.splitlines()]
    written = sum(line["event"] == "line" for line in lines)
    assert 900 < written < 1200
    assert written + sum(line.get("lines", 0) for line in lines) == 5000
