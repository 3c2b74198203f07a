"""Exec plugins and OIDC, and what happens when credentials are renewed."""

import asyncio
import json
import time
from base64 import urlsafe_b64encode

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from kube.errors import CredentialsError
from tests.kube.credentials.kubeconfigs import V1, Plugin, whoami
from tests.support.waits import eventually, stays


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


async def name_of(client):
    return (await whoami(client))["username"].rpartition(":")[2]


@pytest.mark.parametrize(("version", "info"), [(V1, True), (f"{V1}beta1", False)])
async def test_a_plugin_is_run_as_kubectl_runs_it(configs, control_plane, plugin, version, info):
    plugin.gives(token=await control_plane.token("default", "one"), version=version)
    user = plugin.user(
        apiVersion=version,
        args=["a b"],
        env=[{"name": "COLOUR", "value": "red"}],
        provideClusterInfo=info,
        interactiveMode="IfAvailable" if info else None,
    )
    cluster = {
        "tls-server-name": "localhost",
        "disable-compression": True,
        "extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"aud": "x"}}],
    }
    await configs.agreed(configs.write(user, cluster), env={"COLOUR": "blue"})
    kubectls, ours = plugin.runs()
    assert ours == kubectls


async def test_a_plugins_certificate_renews_but_not_for_another_user(
    configs, control_plane, plugin
):
    issue, path = control_plane.authority.issue, configs.write(plugin.user())
    plugin.gives_certificate(issue("jo", groups=["old"]), seconds=1)
    assert (await configs.agreed(path))["username"] == "jo"
    async with Client(kubeconfig_credentials(path)) as client:

        async def group():
            return (await whoami(client))["groups"][0]

        plugin.gives_certificate(issue("jo", groups=["new"]), seconds=1)
        await eventually(group, "new", timeout=10)
        plugin.gives_certificate(control_plane.admin)
        with pytest.raises(CredentialsError, match="now for CN=admin, not CN=jo"):
            await stays(group, "new", seconds=10)


async def test_a_token_outlasts_its_plugins_failure_until_it_expires(
    configs, control_plane, plugin
):
    plugin.gives(token=await control_plane.token("default", "one"), seconds=4)
    path = configs.write(plugin.user(command=str(configs.directory / "plugin")))
    async with Client(kubeconfig_credentials(path)) as client:
        plugin.does("echo the vault is sealed >&2; exit 3")
        with pytest.raises(CredentialsError, match=r"expired.*status 3: the vault is sealed"):
            await stays(lambda: name_of(client), "one", seconds=15)
        assert time.time() >= client.credentials.expires
        plugin.gives(token=await control_plane.token("default", "two"))
        await eventually(lambda: name_of(client), "two", timeout=15)


async def test_a_plugin_runs_again_after_a_401_and_not_before(configs, control_plane, plugin):
    plugin.gives(token="revoked")
    async with Client(kubeconfig_credentials(configs.write(plugin.user()))) as client:
        plugin.gives(token=await control_plane.token("default", "one"))
        await eventually(lambda: name_of(client), "one", timeout=10)
    assert len(plugin.runs()) == 2


async def test_a_plugin_that_hangs_holds_up_no_request_and_ends_with_us(
    configs, control_plane, plugin, tmp_path, monkeypatch
):
    monkeypatch.setattr("kube.credentials.source._RENEW_AT_SHARE_OF_LIFE", 0)
    plugin.gives(token=await control_plane.token("default", "one"), seconds=600)
    pid = tmp_path / "pid"
    async with Client(kubeconfig_credentials(configs.write(plugin.user()))) as client:
        plugin.does(f"echo $$ >{pid}; exec sleep 100")
        async with asyncio.timeout(20):
            assert await name_of(client) == "one"
            await eventually(lambda: pid.exists() and pid.read_text())
            assert await name_of(client) == "one"
        assert psutil.pid_exists(int(pid.read_text()))
    await eventually(lambda: psutil.pid_exists(int(pid.read_text())), False, timeout=10)


async def test_a_daemon_keeps_its_lease_and_shows_the_error_when_its_plugin_fails(
    configs, control_plane, plugin, namespace, start_daemon, start_relay, api
):
    """A broken connection has the kubeconfig read again, which must not cost the identity."""
    relay = await start_relay(control_plane.port)
    plugin.gives_certificate(control_plane.admin, seconds=3600)
    path = configs.write(plugin.user(), {"server": f"https://127.0.0.1:{relay.port}"})
    daemon = await start_daemon(kubeconfig=path, leader_election=True)
    assert len(plugin.runs()) == 1

    async def renewed_at():
        leases = await api.items("coordination.k8s.io/v1", "Lease", namespace.name)
        return leases and leases[0]["spec"]["renewTime"]

    async def renewed_since(moment):
        return await renewed_at() > moment

    await eventually(renewed_at)
    plugin.does("exit 3")
    path.write_text("half: [")
    await relay.cut()
    await relay.heal()
    await daemon.wait_for_log("problem with the credentials", timeout=15)
    before = await renewed_at()
    await eventually(lambda: renewed_since(before), timeout=15)
    assert len(plugin.runs()) == 1


async def test_a_failed_renewal_is_shown_while_the_token_is_still_used(
    configs, control_plane, plugin, monkeypatch
):
    monkeypatch.setattr("kube.credentials.source._RENEW_AT_SHARE_OF_LIFE", 0)
    plugin.gives(token=await control_plane.token("default", "one"), seconds=600)
    shown = []
    source = kubeconfig_credentials(configs.write(plugin.user()), warn=shown.append)
    async with Client(source) as client:
        plugin.does("echo the vault is sealed >&2; exit 3")
        await name_of(client)
        assert "the vault is sealed" in (await eventually(lambda: shown, timeout=10))[0]
        assert await name_of(client) == "one"


async def test_an_expired_id_token_is_refreshed_at_its_issuer(configs, control_plane):
    fresh, asked = await control_plane.token("default", "one"), []

    async def issuer(request):
        if request.method == "GET":
            return web.json_response({"token_endpoint": f"http://{request.host}/token"})
        asked.append((request.headers.get("Authorization"), dict(await request.post())))
        return web.json_response({"access_token": "x", "id_token": fresh})

    expired = f"e30.{urlsafe_b64encode(json.dumps({'exp': 100}).encode()).decode()}.x"
    async with RawTestServer(issuer) as server:
        config = {"idp-issuer-url": f"http://127.0.0.1:{server.port}", "client-id": "us"}
        config |= {"client-secret": "s s", "refresh-token": "r", "id-token": expired}
        path = configs.write({"auth-provider": {"name": "oidc", "config": config}})
        ours = await configs.ours(path)
        # kubectl writes the new token to the file, where we then find it.
        assert await configs.agreed(path) == ours
    assert len(asked) == 2
    assert asked[0] == asked[1]
