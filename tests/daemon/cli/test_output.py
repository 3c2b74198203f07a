import pytest

from daemon.cli.output import Painted, age, print_fix, print_table


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(-1, "0s"), (119, "119s"), (200, "3m20s"), (1510, "25m"), (7500, "2h5m"), (259200, "3d")],
)
def test_ages_read_as_kubectl_s(seconds, text):
    assert age(seconds) == text


def test_a_table_escapes_its_cells_and_stays_aligned(capsys):
    print_table(("A", "B"), [("x\n\u202e", 1), (Painted("red", "red"), "\x1b[2J")])
    assert capsys.readouterr().out.splitlines() == [
        r"A           B",
        r"x\n\u202e   1",
        r"red         \x1b[2J",
    ]


def test_a_terminal_folds_prose_but_never_a_command(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "60")
    command = "kubectl" + " argument" * 20
    print_fix("word " * 20 + f"\n  {command}")
    *prose, last = capsys.readouterr().out.splitlines()
    assert [len(line) <= 60 for line in prose] == [True, True]
    assert command in last
