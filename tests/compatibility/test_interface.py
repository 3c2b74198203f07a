"""What a release declared is still declared: commands, flags, gRPC fields and schemas."""

import json
import tomllib
from pathlib import Path

import pytest
import typer
import yaml

from daemon.cli import app
from daemon.cli.environment import unknown_variables
from lab.host import tools
from tests.compatibility import facts
from tests.compatibility.facts import assert_kept
from tests.compatibility.release import TODAY, ReleaseError, install
from tests.support.clients import run

pytestmark = pytest.mark.servers

# The format `services` cannot say that an endpoint is terminating, and `both` includes it.
CHANGED_ON_PURPOSE = {
    "clustermesh-sync export --format defaults to services": (
        "clustermesh-sync export --format defaults to both"
    ),
    '.exporter.format = "services"': '.exporter.format = "both"',
}


def with_intended_changes(released):
    return {CHANGED_ON_PURPOSE.get(fact, fact) for fact in released}


async def introspect(installation):
    script = Path(__file__).with_name("introspect.py").read_text()
    ran = await run(*installation.python, "-c", script)
    assert ran.status == 0, ran.err
    return json.loads(ran.out)


@pytest.fixture(scope="module")
async def old(release):
    return await introspect(release)


@pytest.fixture(scope="module")
async def new():
    return await introspect(TODAY)


def test_each_version_runs_its_own_code(release, old, new):
    assert Path(old["location"]).is_relative_to(release.source.parent)
    assert Path(new["location"]).is_relative_to(TODAY.source / "daemon")


async def test_a_release_missing_from_the_history_names_the_fix(monkeypatch, tmp_path):
    monkeypatch.setenv(tools.CACHE_VARIABLE, str(tmp_path))
    with pytest.raises(ReleaseError, match="git fetch --unshallow"):
        await install("1" * 40)


def test_every_command_remains(old, new):
    assert_kept(old["commands"], new["commands"])


def test_every_flag_keeps_its_spellings_values_default_and_variables(old, new):
    assert_kept(with_intended_changes(old["flags"]), new["flags"])


def test_no_command_requires_more(old, new):
    for command, required in old["required"].items():
        assert set(new["required"].get(command, ())) <= set(required)


def test_grpc_methods_fields_and_enums_remain(old, new):
    assert_kept(old["grpc"], new["grpc"])


def test_the_wheel_keeps_its_name_commands_and_extras(release):
    def described(installation):
        project = tomllib.loads((installation.source / "pyproject.toml").read_text())["project"]
        return facts.of_data(
            {
                "name": project["name"],
                "scripts": list(project["scripts"]),
                "extras": list(project["optional-dependencies"]),
            }
        )

    assert_kept(described(release), described(TODAY))


async def test_lab_tools_prints_a_programs_path_as_the_releases_docs_show():
    ran = await run(*TODAY.python, "-m", "lab.tools", "helm")
    assert ran.status == 0, ran.err
    assert "/bin/helm" in ran.out


def test_every_variable_of_a_release_is_accepted(old):
    names = {fact.partition(" is read from ")[2] for fact in old["flags"]}
    assert "CLUSTERMESH_SYNC_CLUSTER_NAME" in names
    assert unknown_variables(typer.main.get_command(app), names) == []


def served_versions(installation):
    """Each served version of each of the chart's CRDs, with the CRD's spec."""
    return {
        f"{crd['metadata']['name']}/{version['name']}": (crd["spec"], version)
        for pattern in ("crds/*.yaml", "files/mcs/*.yaml")
        for path in installation.chart.glob(pattern)
        for crd in yaml.safe_load_all(path.read_text())
        for version in crd["spec"]["versions"]
        if version["served"]
    }


def test_the_crds_keep_their_names_columns_and_fields_and_require_no_more(release):
    def described(spec, version):
        columns = {c["name"]: c["jsonPath"] for c in version.get("additionalPrinterColumns", ())}
        outline = {"scope": spec["scope"], "names": spec["names"], "columns": columns}
        return facts.of_data(outline) | facts.of_schema(version["schema"]["openAPIV3Schema"])

    def required(_, version):
        fields = facts.schema_fields(version["schema"]["openAPIV3Schema"])
        return {path: set(field.get("required", ())) for path, field in fields}

    old, new = served_versions(release), served_versions(TODAY)
    assert_kept(old, new)
    for name in old:
        assert_kept(described(*old[name]), described(*new[name]))
        required_today = required(*new[name])
        for path, names in required(*old[name]).items():
            assert required_today[path] <= names, path


def test_the_chart_keeps_its_values_their_defaults_and_their_choices(release):
    def described(installation):
        values = yaml.safe_load((installation.chart / "values.yaml").read_text())
        schema = json.loads((installation.chart / "values.schema.json").read_text())
        # Requests and limits follow the benchmark.
        defaults = facts.of_data(values, lambda key: key not in ("cpu", "memory"))
        return defaults | facts.of_schema(schema)

    assert_kept(with_intended_changes(described(release)), described(TODAY))
