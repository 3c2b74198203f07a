"""Logging is set up once for a process, so each case gets its own."""

import json
import subprocess
import sys

HOSTILE = "a\nb\x1b[2J\x7f\x9b\u202e c"


def logged(log_format, code):
    setup = (
        "import logging, time, structlog; from daemon import logs; "
        f"logs.configure('info', {log_format!r}); log = structlog.get_logger()\n"
    )
    done = subprocess.run([sys.executable, "-c", setup + code], capture_output=True, check=True)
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
    assert lines[0].endswith('Z info    seen key=shop/db ok=true words="two words"')
    assert len(lines) == 4
    for line in lines[1:]:
        assert line.isprintable()
        assert json.dumps(HOSTILE)[1:-1] in line


def test_json_keeps_the_text_and_escapes_it():
    (line,) = logged("json", f"log.warning('remote', value={HOSTILE!r})")
    assert line.isprintable()
    assert json.loads(line).items() >= {"level": "warning", "value": HOSTILE}.items()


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
