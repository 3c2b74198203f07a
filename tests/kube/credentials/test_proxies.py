"""`proxy-url` and the proxy variables, through a proxy on loopback, with kubectl as the control."""

import asyncio
import ssl
from base64 import b64encode
from contextlib import suppress

import pytest
from yarl import URL

from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from kube.credentials.proxy import proxy_for
from kube.errors import ApiError

# Loopback is never proxied, so the server needs a name. No resolver is asked about one this long.
HOST = f"{'x' * 64}.mesh.invalid"


class Proxy:
    """Joins each CONNECT to the apiserver, whatever name it asks for."""

    def __init__(self, target):
        self.target, self.requests, self.status = target, [], 200

    async def serve(self, reader, writer):
        self.requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(f"HTTP/1.1 {self.status} So\r\n\r\n".encode())
        answers, onward = await asyncio.open_connection("127.0.0.1", self.target)
        await asyncio.gather(_copy(reader, onward), _copy(answers, writer))


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()


@pytest.fixture
async def proxy(control_plane):
    proxy = Proxy(control_plane.port)
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as server:
        proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield proxy


@pytest.fixture
def by_name(configs):
    cluster = {"server": f"https://{HOST}:6443", "tls-server-name": "localhost"}
    return configs.write(configs.admin, cluster)


@pytest.mark.parametrize(
    ("variable", "no_proxy"),
    [
        ("HTTPS_PROXY", ""),
        ("https_proxy", f"esh.invalid, .{HOST},{HOST}:443,10.0.0.0/8"),
    ],
)
async def test_the_proxy_variable_is_used(configs, by_name, proxy, variable, no_proxy):
    await configs.agreed(by_name, env={variable: f"jo:pw@{proxy.address}", "NO_PROXY": no_proxy})
    assert len(proxy.requests) == 2
    for request in proxy.requests:
        assert request.startswith(f"CONNECT {HOST}:6443 ")
        assert b64encode(b"jo:pw").decode() in request


@pytest.mark.parametrize("no_proxy", ["*", "a, Mesh.Invalid", "*.invalid", f"{HOST}:6443"])
async def test_no_proxy_exempts_a_name(configs, by_name, proxy, no_proxy):
    env = {"HTTPS_PROXY": proxy.address, "HTTP_PROXY": proxy.address, "no_proxy": no_proxy}
    assert (await configs.kubectl(by_name, env=env)).status != 0
    with pytest.raises(ApiError, match="cannot reach"):
        await configs.ours(by_name, env=env)
    assert not proxy.requests


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("10.96.0.1", "10.96.0.0/12", True),
        ("10.96.0.1", "10.0.0.0/12,0.1,10.96.0.1:80,nonsense/8,::/0", False),
        ("10.96.0.1", "10.96.0.1:443", True),
        ("[fd00::1]", "fd00:0::1", True),
        ("[fd00::1]", "[fd00::1]:443", True),
        ("[fd00::1]", "fd00::/8", True),
    ],
)
def test_no_proxy_exempts_addresses_and_ranges(host, no_proxy, direct):
    chosen = proxy_for(URL(f"https://{host}"), {"HTTPS_PROXY": "p:1", "NO_PROXY": no_proxy})
    assert chosen == (None if direct else "http://p:1")


async def test_loopback_is_proxied_only_by_proxy_url(configs, proxy):
    await configs.agreed(configs.write(configs.admin), env={"HTTPS_PROXY": proxy.address})
    assert not proxy.requests
    path = configs.write(configs.admin, {"proxy-url": f"http://{proxy.address}"})
    await configs.agreed(path, env={"NO_PROXY": "*"})
    assert len(proxy.requests) == 2


async def test_a_websocket_goes_through_the_proxy_and_logs_in(configs, proxy):
    path = configs.write(configs.admin, {"proxy-url": f"http://{proxy.address}"})
    forward = "/api/v1/namespaces/default/pods/absent/portforward?ports=1"
    async with Client(kubeconfig_credentials(path)) as client:
        with pytest.raises(ApiError, match='pods "absent" not found'):
            await client.websocket(forward, "v4.channel.k8s.io").__aenter__()
    assert len(proxy.requests) == 1


async def test_an_https_proxy_is_verified_with_the_clusters_ca(configs, control_plane, proxy):
    identity, tls = (
        control_plane.authority.identity("server"),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
    )
    tls.load_cert_chain(identity.cert, identity.key)
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0, ssl=tls) as server:
        url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await configs.agreed(configs.write(configs.admin, {"proxy-url": url}))
    assert len(proxy.requests) == 2


async def test_a_proxys_refusal_does_not_show_its_password(configs, proxy):
    proxy.status = 407
    path = configs.write(configs.admin, {"proxy-url": f"http://jo:hush@{proxy.address}"})
    with pytest.raises(ApiError, match="407") as refusal:
        await configs.ours(path)
    assert "hush" not in str(refusal.value)
