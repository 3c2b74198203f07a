"""Flag values, and how flags and the environment become options."""

import pytest
import typer
from typer.testing import CliRunner

from daemon.cli.options.flags import add_command, parse_duration, parse_size
from daemon.cli.options.run import RunOptions
from daemon.runtime.serving.address import split_address


def parsed(*arguments, **env):
    """The options that `run` would get, or else its error message."""
    found = []

    def run(options: RunOptions):
        found.append(options)

    app = typer.Typer(rich_markup_mode=None)
    add_command(app, run)
    env = {f"CLUSTERMESH_SYNC_{name}": value for name, value in env.items()}
    result = CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)
    assert result.exit_code == (0 if found else 2)
    return found[0] if found else result.output


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("0s", 0),
        ("500ms", 0.5),
        ("1m30s", 90),
        ("1.5h", 5400),
        (".5s", 0.5),
        ("2µs", 2e-6),
    ],
)
def test_durations_are_gos(text, seconds):
    assert parse_duration(text) == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "5", "-1s", "1d", "s", "1 s", "1e3s", "9" * 400 + "h"])
def test_anything_else_is_no_duration(text):
    with pytest.raises(typer.BadParameter):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "size"),
    [("160Mi", 160 << 20), (" 1.5 gib\n", 3 << 29), ("200MB", 200_000_000), ("1e+08", 10**8)],
)
def test_sizes_are_kubernetes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "0", "160", "-1Gi", "Mi", "1Xi", "9" * 400])
def test_anything_else_is_no_size(text):
    with pytest.raises(typer.BadParameter):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "address"), [("a:1", ("a", 1)), ("[::1]:0", ("::1", 0)), (":80", ("0.0.0.0", 80))]
)
def test_addresses_are_gos(text, address):
    assert split_address(text) == address


def test_the_defaults_are_ciliums_and_listen_on_loopback():
    options = parsed("--cluster-name=west")
    assert str(options.clustermesh_config) == "/var/lib/cilium/clustermesh"
    assert options.clustermesh_endpoints_per_slice == 100
    assert options.clustermesh_endpoint_updates_batch_period == 0.5
    assert options.clustermesh_cache_ttl == 0
    assert (options.leader_election, options.dry_run) == (True, False)
    for address in (options.debug_address, options.http_address):
        assert split_address(address).host == "127.0.0.1"


def test_the_environment_sets_flags_and_the_command_line_wins():
    options = parsed(
        "--on-stale=withdraw",
        CLUSTER_NAME="west",
        ON_STALE="unready",
        CLUSTERMESH_CACHE_TTL="1m",
        LEADER_ELECTION="false",
        K8S_KUBECONFIG_PATH="/k",
    )
    assert (options.cluster_name, options.on_stale) == ("west", "withdraw")
    assert (options.clustermesh_cache_ttl, options.leader_election) == (60, False)
    assert options.kubeconfig == "/k"


@pytest.mark.parametrize("value", [True, False])
def test_switches_take_a_value_as_ciliums_do(value):
    switches = ["dry-run", "leader-election", "clustermesh-default-global-namespace"]
    options = parsed("--cluster-name=west", *(f"--{s}={str(value).lower()}" for s in switches))
    assert [getattr(options, each.replace("-", "_")) for each in switches] == [value] * 3


@pytest.mark.parametrize(
    ("argument", "advice"),
    [
        ("--cluster-name=East", "lower-case"),
        ("--clustermesh-endpoints-per-slice=1001", "1000"),
        ("--clustermesh-endpoints-per-slice=0", "greater than or equal to 1"),
        ("--clustermesh-cache-ttl=5", "like 500ms"),
        ("--clustermesh-heartbeat-timeout=0s", "1s or more"),
        ("--on-stale=keep", "'withdraw', 'unready'"),
        ("--http-address=9891", "HOST:PORT"),
        ("--debug-address=a:65536", "HOST:PORT"),
        ("--lease-name=A", "lower-case"),
    ],
)
def test_a_bad_value_is_refused_with_its_flag_and_advice(argument, advice):
    message = parsed("--cluster-name=west", argument)
    assert argument.partition("=")[0] in message
    assert advice in message


@pytest.mark.parametrize("switch", ["dry_run", "mirror_endpoints", "debug_insecure"])
def test_a_switch_turned_off_on_the_command_line_beats_the_environment(switch):
    flag = f"--{switch.replace('_', '-')}=false"
    assert getattr(parsed("--cluster-name=west", flag, **{switch.upper(): "true"}), switch) is False
