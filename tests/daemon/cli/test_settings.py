"""A setting or a variable that matches no flag is an error."""

import re
from dataclasses import MISSING, dataclass, fields, replace
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from daemon.cli import app
from daemon.cli.environment import unknown_variables
from daemon.cli.options.dns import DnsOptions
from daemon.cli.options.doctor import DoctorOptions
from daemon.cli.options.export import ExportOptions
from daemon.cli.options.flags import with_defaults
from daemon.cli.options.run import RunOptions
from daemon.cli.settings import installed_daemon, installed_exporter, settings_from
from daemon.settings import DnsSettings, ExportSettings, Settings

ROOT = Path(__file__).parents[3]
COMMAND = typer.main.get_command(app)
# It gets past the environment's check, and then fails before it connects to anything.
NO_ETCD = ("cleanup", "--withdraw")


def invoke(*arguments, **variables):
    env = {f"CLUSTERMESH_SYNC_{name}": value for name, value in variables.items()}
    return CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)


def test_a_setting_without_a_flag_is_an_error_even_if_it_has_a_default():
    @dataclass
    class Misspelt:
        cluster_name: str
        dryrun: bool = False

    with pytest.raises(AttributeError, match="dryrun"):
        settings_from(with_defaults(RunOptions, cluster_name="west"), Misspelt)


@pytest.mark.parametrize(
    ("options", "kind", "required"),
    [
        (RunOptions, Settings, {"cluster_name": "a"}),
        (ExportOptions, ExportSettings, {"cluster_name": "a", "cluster_id": 1, "etcd_config": "e"}),
        (DnsOptions, DnsSettings, {}),
    ],
)
def test_every_setting_gets_its_flags_default_and_has_none_of_its_own(
    options, kind, required, monkeypatch
):
    monkeypatch.delenv("CLUSTERMESH_SYNC_PROBE_PEERS")  # this test runs no command
    name = options.__name__.removesuffix("Options").lower()
    typed = [f"--{flag.replace('_', '-')}={value}" for flag, value in required.items()]
    parsed = options(**COMMAND.commands[name].make_context(name, typed).params)
    assert settings_from(parsed, kind) == settings_from(with_defaults(options, **required), kind)
    assert {field.default for field in fields(kind)} == {MISSING}


def test_doctor_builds_the_features_from_its_flags_and_otherwise_their_commands_defaults():
    options = with_defaults(DoctorOptions, cluster_name="west", lease_namespace="mesh")
    daemon = installed_daemon(options)
    assert (daemon.cluster_name, daemon.lease_namespace) == ("west", "mesh")
    assert (daemon.max_peer_bytes, daemon.clusterset_ip_hold_period) == (160 << 20, 600)
    exporter = installed_exporter(replace(options, cluster_id=300, etcd_config=Path("etcd.yaml")))
    assert (exporter.cluster_id, exporter.heartbeat_period) == (300, 60)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("DRYRUN", "--dry-run"),
        ("dry_run", "--dry-run"),
        ("DRY-RUN", "--dry-run"),
        ("CLUSTERNAME", "--cluster-name"),
        ("CACHE_TTL", "--clustermesh-cache-ttl"),
        ("NO_LEADER_ELECTION", "--leader-election"),
        ("PORT_NUMBER_OF_MINE", "--help"),
        ("\x1b[2J", "--help"),
    ],
)
def test_a_misspelt_variable_is_refused_with_the_flag_that_was_meant(typed, meant):
    result = invoke(*NO_ETCD, **{typed: "1"})
    assert result.exit_code == 2
    assert "sets no flag" in result.stderr
    assert meant in result.stderr
    assert "\x1b" not in result.stderr


def test_a_misspelt_variable_is_named_before_the_flag_that_it_leaves_missing():
    assert "set CLUSTERMESH_SYNC_CLUSTER_NAME" in invoke("export", CLUSTERNAME="west").stderr


def test_help_works_despite_a_misspelt_variable():
    assert invoke("run", "--help", DRYRUN="1").exit_code == 0


def test_service_links_empty_variables_and_those_of_other_commands_are_accepted():
    endings = ["PORT", "SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_DNS_TCP", "PORT_9891_TCP"]
    endings += [f"PORT_53_UDP_{part}" for part in ("PROTO", "PORT", "ADDR")]
    links = {service + end: "1" for service in ("", "DNS_", "DNS_METRICS_") for end in endings}
    result = invoke(*NO_ETCD, **links, DRYRUN="", ON_STALE="unready", K8S_KUBECONFIG_PATH="/k")
    assert "--withdraw needs --etcd-config" in result.stderr


@pytest.mark.parametrize("pattern", ["compose/*.yaml", "lab/**/*.py"])
def test_compose_and_the_lab_set_only_accepted_variables(pattern):
    text = "".join(path.read_text() for path in ROOT.glob(pattern))
    names = set(re.findall(r"CLUSTERMESH_SYNC_\w+", text))
    assert "CLUSTERMESH_SYNC_HTTP_ADDRESS" in names
    assert unknown_variables(COMMAND, names) == []
