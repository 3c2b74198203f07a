"""The command lines that `join` and `leave` refuse before they connect."""

import pytest
from typer.testing import CliRunner

from daemon.cli import app
from daemon.cli.options.join import JoinOptions

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("join", "--context east"),
        ("join --context a --context b --name east", "as in a=east"),
        ("join --context a --name b=east", "must start with a given context"),
        ("join --context a --name a=e_1", "not a cluster name"),
        ("join --context a --name a=x --name a=y", "given twice"),
        ("join --context a --id a=256", "from 1 to 255"),
        ("join --context a --pod-cidr a=10.0.0.1/8", "host bits"),
        ("join --context a --clusterset-cidr 10.0.0.0/16,10.1.0.0/16", "each IP family"),
        ("join --context a --image https://example.com/sync", "not an image"),
        ("join --context a --service-type Ingress", "NodePort"),
        ("join --context a -o yaml", "--dry-run"),
        ("leave local --context a", "reserved"),
    ],
)
def test_a_bad_command_line_is_refused(line, complaint):
    result = CliRunner().invoke(app, [*line.split(), "--kubeconfig=/dev/null"])
    assert result.exit_code == 2
    assert complaint in result.stderr


@pytest.mark.parametrize(
    ("image", "parts"),
    [
        ("sync:lab", ("sync", "lab", "")),
        ("registry:5000/team/sync", ("registry:5000/team/sync", "", "")),
        (f"registry:5000/sync:1.0@{DIGEST}", ("registry:5000/sync", "1.0", DIGEST)),
    ],
)
def test_an_image_is_split_as_the_chart_takes_it(image, parts):
    assert tuple(JoinOptions(context=["a"], image=image).image_values.values()) == parts


def test_a_name_may_have_capitals_and_spaces_and_its_context_an_equals_sign():
    assert JoinOptions(context=["a=b", "c"], name=["a=b = East "]).names == {"a=b": "east"}
