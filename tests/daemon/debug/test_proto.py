import sys

import pytest

from lab.host.tools import program
from tests.support.debug_api import run
from tests.support.paths import ROOT

pytestmark = pytest.mark.servers


async def test_the_protos_pass_buf_lint_and_format(tmp_path, monkeypatch):
    buf = await program("buf")
    monkeypatch.setenv("BUF_CACHE_DIR", str(tmp_path))
    assert await run(buf, "lint", cwd=ROOT / "proto") == (0, "")
    assert await run(buf, "format", "--diff", cwd=ROOT / "proto") == (0, "")


async def test_the_generated_code_is_fresh(tmp_path):
    status, output = await run(sys.executable, ROOT / "proto/generate.py", tmp_path)
    assert status == 0, output
    fresh = {file.relative_to(tmp_path): file.read_text() for file in tmp_path.rglob("*.py*")}
    kept = {
        file.relative_to(ROOT): file.read_text()
        for package in ("clustermesh", "daemon")
        for file in (ROOT / package).rglob("*_pb2*")
        if file.suffix != ".pyc"
    }
    assert kept
    assert kept == fresh, "run `make proto`"
