"""The numbered steps of docs/walkthrough.md, run as they are written."""

import re

import pytest

from tests.nodes.pages import run_steps

pytestmark = [pytest.mark.xdist_group("nodes"), pytest.mark.timeout(900)]


async def test_they_end_in_an_answered_request(mesh, tmp_path):
    printed = await run_steps("walkthrough.md", mesh, tmp_path)
    assert re.search(r"^hello\.west\.0 +IPv4 +8080 +10\.2\.0\.\d+", printed, re.MULTILINE)
    assert "west says hello" in printed.splitlines()
