"""What a release declared is still declared: flags, gRPC fields, Python names and schemas."""

import json
import tomllib
from pathlib import Path

import pytest
import yaml

from lab.host import tools
from tests.compatibility import facts
from tests.compatibility.facts import assert_kept
from tests.compatibility.release import TODAY, ReleaseError, install
from tests.support.clients import run

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("compatibility")]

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


def test_the_packages_entry_points_and_stubs_can_be_imported(old, new):
    assert_kept(old["python"], new["python"])


def test_the_wheel_keeps_its_name_packages_scripts_and_extras(release):
    def described(installation):
        config = tomllib.loads((installation.source / "pyproject.toml").read_text())
        project = config["project"]
        return facts.of_data(
            {
                "name": project["name"],
                "scripts": project["scripts"],
                "extras": list(project["optional-dependencies"]),
                "packages": config["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"],
            }
        )

    assert_kept(described(release), described(TODAY))


@pytest.mark.parametrize(
    ("module", "argument", "printed"),
    [
        ("daemon", "--version", "clustermesh-sync "),
        ("lab", "--help", "kubectl"),
        ("lab.tools", "helm", "/bin/helm"),
    ],
)
async def test_a_module_runs_as_a_program(module, argument, printed):
    ran = await run(*TODAY.python, "-m", module, argument)
    assert ran.status == 0, ran.err
    assert printed in ran.out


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
