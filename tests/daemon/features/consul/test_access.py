"""Tokens and TLS."""

import uuid

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from daemon.features.consul.client import Consul
from daemon.features.consul.errors import ConsulError
from daemon.features.consul.leftovers import check_access, leave, leftovers
from lab.host.ports import free_port
from tests.support.exporting import endpoint_slice
from tests.support.waits import eventually


async def test_tls_and_a_rotated_token_work_and_no_token_is_logged(
    agent, api, namespace, tmp_path, start_publisher
):
    await api.create(endpoint_slice(namespace.name, "db", "db-own", ["10.0.0.1"]))
    await namespace.service("db")
    unknown, blind = str(uuid.uuid4()), await agent.new_token('key "k" { policy = "read" }')
    token_file = tmp_path / "token"
    token_file.write_text(f"{unknown}\n")
    client = agent.authority.issue("client")
    daemon = await start_publisher(
        f"--consul-address=127.0.0.1:{agent.ports['https']}",
        env={
            "CONSUL_HTTP_SSL": "true",
            "CONSUL_HTTP_TOKEN_FILE": str(token_file),
            "CONSUL_CACERT": str(client.ca),
            "CONSUL_CLIENT_CERT": str(client.cert),
            "CONSUL_CLIENT_KEY": str(client.key),
            "CONSUL_TLS_SERVER_NAME": "server.dc1.consul",
        },
    )
    assert "ACL not found" in (await daemon.wait_for_log("cannot read Consul"))["error"]
    token_file.write_text(blind)
    assert "Permission denied" in (await daemon.wait_for_log("consul failed"))["error"]
    token_file.write_text(agent.token)
    await eventually(lambda: agent.resolve(f"db-{namespace.name}"), ["10.0.0.1"])
    assert not any(token in daemon.output() for token in (unknown, blind, agent.token))


async def test_a_token_that_sees_nothing_does_not_prove_a_clean_catalog(agent, monkeypatch):
    async with Consul(agent.address) as consul:
        monkeypatch.setenv(
            "CONSUL_HTTP_TOKEN", await agent.new_token('key "k" { policy = "read" }')
        )
        with pytest.raises(ConsulError, match="Permission denied") as denial:
            await leftovers(consul, "west")
        assert "CONSUL_HTTP_TOKEN" in denial.value.fix

        monkeypatch.setenv("CONSUL_HTTP_TOKEN", agent.token)
        assert await leftovers(consul, "west") == []
    assert await agent.nodes() == ["agent"]

    monkeypatch.setenv("CONSUL_TLS_SERVER_NAME", "server.dc1.consul")
    async with Consul(f"https://127.0.0.1:{agent.ports['https']}") as consul:
        with pytest.raises(ConsulError, match="certificate verify failed"):
            await check_access(consul, "west")


async def test_a_listing_that_consul_calls_filtered_removes_no_node(agent):
    async def as_later_releases_answer(request):
        body = await request.json() if request.can_read_body else None
        answer = await agent.call(request.method, request.path_qs.removeprefix("/v1/"), body)
        return web.json_response(answer, headers={"X-Consul-Results-Filtered-By-ACLs": "true"})

    meta = {"external-source": "clustermesh-sync", "publisher-west": "true"}
    node = {"Node": "clustermesh-east", "Address": "127.0.0.1", "NodeMeta": meta}
    await agent.call("PUT", "catalog/register", node)
    async with (
        RawTestServer(as_later_releases_answer) as proxy,
        Consul(f"127.0.0.1:{proxy.port}") as consul,
    ):
        with pytest.raises(ConsulError, match="ACLs hide"):
            await leftovers(consul, "west")
        await leave(consul, "west", "east")
    kept = await agent.call("GET", "catalog/node/clustermesh-east")
    assert kept["Node"]["Meta"] == {"external-source": "clustermesh-sync"}


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CONSUL_HTTP_TOKEN", "secret\nsecret", "CONSUL_HTTP_TOKEN must hold one line"),
        ("CONSUL_HTTP_TOKEN_FILE", "secret", "cannot read the file in CONSUL_HTTP_TOKEN_FILE"),
        ("CONSUL_CACERT", "missing.crt", "cannot load CONSUL_CACERT: No such file"),
        ("CONSUL_CLIENT_CERT", "client.crt", "set both"),
        ("CONSUL_HTTP_SSL_VERIFY", "no", "must be true or false"),
    ],
)
async def test_a_bad_variable_is_named_without_its_secret(monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    async with Consul(f"https://127.0.0.1:{free_port()}") as consul:
        with pytest.raises(ConsulError, match=message) as failure:
            await consul.nodes()
    assert "secret" not in str(failure.value)
