"""Text that is broken to fit the screen loses nothing."""

import shlex
import subprocess

from hypothesis import given
from hypothesis import strategies as st
from rich.segment import Segment

from daemon.cli.top.lines import continued, line, wrapped

_WORDS = st.lists(st.text("ab '\"$\\{}", max_size=45), min_size=1, max_size=5)


@given(_WORDS, st.integers(20, 40))
def test_a_command_that_is_copied_from_the_screen_has_the_same_arguments(words, width):
    rows = list(continued(shlex.join(["printf", "%s\\n", *words]), width))
    assert max(map(len, rows)) <= width
    copied = "\n".join(row.ljust(width) for row in rows)
    assert subprocess.check_output(["sh", "-c", copied], text=True).split("\n")[:-1] == words


@given(st.text("ab 東", max_size=200), st.integers(0, 30), st.integers(30, 80))
def test_wrapped_text_is_whole_and_fits(text, lead, width):
    lines = wrapped(line("x" * lead), text, width, 5)
    assert max(map(Segment.get_line_length, lines)) <= width
    shown = "".join(segment.text for each in lines for segment in each)
    assert shown.replace(" ", "") == "x" * lead + text.replace(" ", "")
