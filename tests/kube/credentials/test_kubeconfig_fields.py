"""Each field of a kubeconfig, with the real kubectl as the control."""

from base64 import b64encode, encodebytes

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography.hazmat.primitives import serialization

from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from kube.errors import ApiError, CredentialsError
from lab.host.ports import free_port
from tests.kube.credentials.kubeconfigs import V1, certificate, whoami
from tests.support.clients import command

ACCOUNT = "system:serviceaccount:default:"
EXEC = {"apiVersion": V1, "command": "false", "interactiveMode": "Never"}
NO_CA = {"certificate-authority": None}


async def test_the_first_file_wins_for_the_context_and_for_each_entry(configs, control_plane):
    first = configs.write({"token": await control_plane.token("default", "one")}, file="1")
    other = configs.write(configs.admin, file="2", name="b")
    namesake = configs.write({"as": "x", **configs.admin}, {"tls-server-name": "x"}, file="3")
    empty, missing = configs.directory / "empty", configs.directory / "missing"
    empty.touch()
    paths = (missing, empty, "", first, other, namesake)
    assert (await configs.agreed(*paths))["username"] == f"{ACCOUNT}one"

    empty.write_text("current-context: b\nusers: null")
    assert (await configs.agreed(*paths))["username"] == "admin"


async def test_a_relative_path_starts_at_the_file_that_names_it(configs, control_plane):
    (configs.directory / "sub").mkdir()
    (configs.directory / "sub/ca").write_bytes(control_plane.authority.ca.read_bytes())
    (configs.directory / "sub/token").write_text(await control_plane.token("default", "one") + "\n")
    (configs.directory / "top").write_text("current-context: a")
    path = configs.write({"tokenFile": "token"}, {"certificate-authority": "ca"}, file="sub/config")
    assert (await configs.agreed(configs.directory / "top", path))["username"] == f"{ACCOUNT}one"


async def test_impersonation_is_obeyed_in_full(configs):
    extra = {"example.com/a b%": ["one", "two"]}
    viewer = {"as": "viewer", "as-uid": "7", "as-groups": ["g", "h"], "as-user-extra": extra}
    user = await configs.agreed(configs.write(configs.admin | viewer))
    groups = ["g", "h", "system:authenticated"]
    assert user == {"username": "viewer", "uid": "7", "groups": groups, "extra": extra}


async def test_of_several_credentials_the_same_one_counts(configs, control_plane):
    token, file = await control_plane.token("default", "one"), configs.directory / "token"
    file.write_text(await control_plane.token("default", "two"))
    for user, expected in [
        ({"token": token, "tokenFile": str(file)}, f"{ACCOUNT}two"),
        ({"token": token, "exec": EXEC}, f"{ACCOUNT}one"),
        ({"tokenFile": str(file), "exec": EXEC}, f"{ACCOUNT}two"),
        ({"token": token, "client-key": str(control_plane.admin.key)}, f"{ACCOUNT}one"),
        (configs.admin | {"exec": EXEC}, "admin"),
        (configs.admin | {"token": token}, "admin"),
    ]:
        assert (await configs.agreed(configs.write(user)))["username"] == expected


async def test_the_clusters_fields_work(configs, control_plane):
    wrapped = encodebytes(control_plane.authority.ca.read_bytes()).decode()
    for cluster in [
        NO_CA | {"certificate-authority-data": wrapped},
        NO_CA | {"insecure-skip-tls-verify": True},
        {"tls-server-name": "kubernetes.default.svc", "server": f"{control_plane.server}/"},
        {"disable-compression": True, "extensions": [{"name": "x", "extension": {"z": None}}]},
    ]:
        assert (await configs.agreed(configs.write(configs.admin, cluster)))["username"] == "admin"
    for cluster in (NO_CA, {"tls-server-name": "other"}):
        path = configs.write(configs.admin, cluster)
        assert "x509" in (await configs.kubectl(path)).err
        with pytest.raises(ApiError, match="certificate verify failed"):
            await configs.ours(path)


async def test_a_plain_http_server_gets_its_path_prefix_and_no_secret(configs):
    seen = []

    async def record(request):
        seen.append((request.path, request.headers.get("Authorization")))
        return web.json_response({"status": {"userInfo": {}}})

    async with RawTestServer(record) as server:
        cluster = {"server": f"http://127.0.0.1:{server.port}"}
        await configs.agreed(configs.write({"token": "secret"}, cluster))
        assert [authorization for _, authorization in seen] == [None, None]
        await configs.ours(configs.write(None, {"server": f"{cluster['server']}/k8s/c-1/"}))
    assert seen[-1][0].startswith("/k8s/c-1/apis/")


async def test_a_pod_uses_its_service_account(configs, control_plane, tmp_path, monkeypatch):
    monkeypatch.setattr("kube.credentials.profile._POD_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(control_plane.port))
    with pytest.raises(CredentialsError, match="automountServiceAccountToken"):
        await configs.ours()
    (tmp_path / "token").write_text(await control_plane.token("default", "one"))
    (tmp_path / "ca.crt").write_bytes(control_plane.authority.ca.read_bytes())
    (tmp_path / "namespace").write_text("mesh")
    async with Client(kubeconfig_credentials()) as client:
        assert (await whoami(client))["username"] == f"{ACCOUNT}one"
        assert client.credentials.namespace == "mesh"


async def test_a_username_and_password_are_sent_as_basic(configs):
    path = configs.write({"username": "a", "password": "b:c"})
    async with Client(kubeconfig_credentials(path)) as client:
        assert client.credentials.authorization == f"Basic {b64encode(b'a:b:c').decode()}"


@pytest.mark.parametrize(
    ("user", "cluster", "named"),
    [
        ({}, {}, "has no credentials"),
        ({"token": "t", "as-groups": ["g"]}, {}, "as-groups"),
        ({"token": "t", "username": "u", "password": "p"}, {}, "username"),
        ({"token": 7}, {}, r"\$.token"),
        ({"token": "a\nb"}, {}, "one line"),
        ({"tokenFile": "missing"}, {}, "tokenFile"),
        ({"client-certificate-data": "eA=="}, {}, "client-key"),
        ({"client-certificate-data": "!", "client-key-data": "!"}, {}, "client-certificate-data"),
        ({"auth-provider": {"name": "gcp"}}, {}, "gcp"),
        ({"exec": EXEC | {"interactiveMode": None}}, {}, "interactiveMode"),
        ({"exec": EXEC | {"interactiveMode": "Always"}}, {}, "not a terminal"),
        ({"exec": EXEC | {"apiVersion": f"{V1}alpha1"}}, {}, "apiVersion"),
        ({"exec": EXEC | {"command": "no-such-plugin", "installHint": "Ask Jo"}}, {}, "Ask Jo"),
        ({"exec": EXEC | {"command": "true"}}, {}, "did not print an ExecCredential"),
        ({"exec": EXEC}, {}, "failed with status 1"),
        ({"token": "t"}, {"insecure-skip-tls-verify": True}, "insecure-skip-tls-verify"),
        ({"token": "t"}, {"certificate-authority-data": "eA=="}, "certificate-authority-data"),
        ({"token": "t"}, {"proxy-url": f"socks5://127.0.0.1:{free_port()}"}, "proxy-url"),
    ],
)
async def test_what_fails_in_kubectl_is_refused_at_the_start_by_name(configs, user, cluster, named):
    path = configs.write(user, cluster)
    assert (await configs.kubectl(path)).status != 0
    with pytest.raises(CredentialsError, match=named):
        await Client(kubeconfig_credentials(path)).__aenter__()


async def test_a_field_without_effect_is_named_and_a_secret_is_not(configs):
    path = configs.write(configs.admin | {"ass": "viewer", "exec": EXEC})
    ran = await command("doctor", f"--kubeconfig={path}", "--clustermesh-config=none", "-o", "json")
    assert ran.out.startswith("{")
    assert "ass is not a field" in ran.out
    assert "exec is unused" in ran.out

    path.write_text('users: [{user: {token: "hush}}]')
    with pytest.raises(CredentialsError, match=r"invalid YAML in line 1$"):
        await configs.ours(path)


async def test_an_encrypted_key_ends_the_start_with_its_cause(configs, control_plane):
    identity = control_plane.authority.issue("locked")
    key = serialization.load_pem_private_key(identity.key.read_bytes(), None)
    locked = serialization.BestAvailableEncryption(b"secret")
    layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    identity.key.write_bytes(key.private_bytes(*layout, locked))
    path = configs.write(certificate(identity))
    assert (await configs.kubectl(path)).status != 0
    ran = await command("run", "--cluster-name=a", f"--kubeconfig={path}")
    assert (ran.status, "the key is encrypted" in ran.err) == (2, True)
