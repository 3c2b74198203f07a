"""Every link, anchor and path in the manual leads somewhere."""

import re
import subprocess

import pytest

from tests.support.paths import ROOT

FILES = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
PAGES = [name for name in FILES if name.endswith(".md")]
FOLDERS = "|".join({re.escape(name.split("/")[0]) for name in FILES if "/" in name})


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("name", PAGES)
def test_every_relative_link_and_anchor_exists(name):
    links = re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(ROOT / name))
    assert [link for link in links if not leads_somewhere(ROOT / name, link)] == []


@pytest.mark.parametrize("name", PAGES)
def test_every_source_path_exists(name):
    """A path from the root must be exact. Any other must be the end of a real one."""
    text = (ROOT / name).read_text()
    whole = re.findall(rf"(?<![\w./-])(?:{FOLDERS})/[\w./-]*[\w/]", text)
    assert [path for path in whole if not (ROOT / path).exists()] == []
    partial = re.findall(r"`([\w/]+(?:\.py|/))`", text)
    assert [path for path in partial if not any(f"/{path}" in f"/{f}" for f in FILES)] == []


def test_every_page_that_the_source_names_exists():
    named = subprocess.check_output(
        ["git", "grep", "-ohIE", r"\bdocs/[a-z/-]+\.md(#[a-z-]+)?"], cwd=ROOT, text=True
    )
    assert [link for link in named.split() if not leads_somewhere(ROOT / "README.md", link)] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\((docs/[^)#]+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {name for name in PAGES if name.startswith("docs/")}
