"""Who may reach the debug API, and what bad flags get."""

import pytest

from daemon.cli.options.debug import DebugServerFlags
from lab.host.ports import LOOPBACK, free_port
from lab.pki import Authority
from tests.support.debug_api import SERVICE, cli, grpcurl, start_watch, until_exit


def tls_flags(identity, ca=None):
    files = {"cert": identity.cert, "key": identity.key, "ca": ca or identity.ca}
    return [f"--debug-tls-{name}={path}" for name, path in files.items()]


async def test_mutual_tls_admits_only_its_ca_and_follows_a_rotation(
    scene, tmp_path, start_peer, start_daemon
):
    await start_peer("east")
    authority = Authority(tmp_path / "debug")
    server, client = authority.issue("server", hosts=["sync.test"]), authority.issue("client")
    stranger = Authority(tmp_path / "other").issue("stranger")
    name = "--debug-tls-server-name=sync.test"
    daemon = await start_daemon(*tls_flags(server))

    await until_exit(daemon, 0, "status", *tls_flags(client), name)
    for flags, hint in (
        ([], "--debug-tls-cert"),
        ([*tls_flags(stranger, authority.ca), name], "trust each other's CA"),
        (tls_flags(client), "--debug-tls-server-name"),
    ):
        result = await cli(daemon, "status", *flags)
        assert (result.exit_code, result.stdout, hint in result.stderr) == (2, "", True)
    trust = [f"-cacert={client.ca}", "-servername=sync.test", "-connect-timeout=2"]
    assert (await grpcurl(daemon, "list", flags=trust))[0] != 0
    known = [*trust[:2], f"-cert={client.cert}", f"-key={client.key}"]
    assert SERVICE in (await grpcurl(daemon, "list", flags=known))[1]

    server.cert.write_text("half written")
    assert (await cli(daemon, "status", *tls_flags(client), name)).exit_code == 0
    authority.rotate()
    authority.issue("server", hosts=["sync.test"])
    assert (await cli(daemon, "status", *tls_flags(client), name)).exit_code == 2
    watch = await start_watch(scene, daemon, *tls_flags(authority.issue("client")), name)

    assert await daemon.stop() == 0
    assert await watch.wait() == 2
    assert "the daemon has stopped" in watch.output()
    assert "Traceback" not in daemon.output()


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--debug-address=:9890"], "0.0.0.0:9890 is not loopback"),
        (["--debug-address=[::]:9890"], "or --debug-insecure"),
        (["--debug-address=sync.test:9890"], "is not loopback"),
        (["--debug-address=9890"], "is not HOST:PORT"),
        (["--debug-tls-cert=a"], "needs all of"),
        (["--debug-tls-cert=a", "--debug-tls-key=b", "--debug-tls-ca=c"], "cannot read a"),
        ([f"--debug-tls-{name}={__file__}" for name in ("cert", "key", "ca")], "holds no PEM"),
        (
            ["--debug-insecure", "--debug-tls-cert=a", "--debug-tls-key=b", "--debug-tls-ca=c"],
            "contradicts",
        ),
    ],
)
async def test_run_refuses_an_unsafe_or_broken_debug_set_up(flags, says):
    result = await cli(None, "run", "--cluster-name=local", "--kubeconfig=/nonexistent", *flags)
    assert result.exit_code == 2
    assert says in result.stderr


@pytest.mark.parametrize(
    "flags",
    [
        {"debug_address": "0.0.0.0:9890", "debug_insecure": True},
        {"debug_address": "[::1]:9890"},
        {"debug_address": "localhost:9890"},
    ],
)
def test_loopback_and_an_explicit_waiver_are_accepted(flags, capsys):
    DebugServerFlags(**flags).check_debug_flags()
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["status"], "nothing listens at"),
        (["status", "--wait", "--timeout=500ms"], "nothing listens at"),
        (["services"], "nothing listens at"),
        (["diff"], "nothing listens at"),
        (["explain", "shop/db"], "nothing listens at"),
        (["explain", "db"], "such as shop/db"),
        (["diff", "shop/db", "-n", "bank"], "is not in --namespace bank"),
        (["status", "-o", "xml"], "is not one of"),
    ],
)
async def test_no_daemon_or_a_bad_argument_gives_status_2_and_a_reason(arguments, says):
    result = await cli(None, *arguments, f"--debug-address={LOOPBACK}:{free_port()}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert says in result.stderr
