"""Kubeconfigs with any fields, an exec plugin, and who the apiserver takes each client to be."""

import json
import shlex
from datetime import UTC, datetime, timedelta

import yaml

from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from lab.host import tools
from lab.host.files import write_atomically
from tests.support.clients import run

V1 = "client.authentication.k8s.io/v1"
_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
_REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}


async def whoami(client):
    return json.loads(await client.request("POST", _REVIEWS, _REVIEW))["status"]["userInfo"]


def certificate(identity):
    return {"client-certificate": str(identity.cert), "client-key": str(identity.key)}


class Kubeconfigs:
    def __init__(self, plane, directory, monkeypatch):
        self.plane, self.directory, self._monkeypatch = plane, directory, monkeypatch
        self.admin = certificate(plane.admin)

    def write(self, user, cluster=(), *, file="config", name="a"):
        """`cluster` changes the usual fields. Its context, cluster and user are all `name`."""
        usual = {"server": self.plane.server, "certificate-authority": str(self.plane.authority.ca)}
        document = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": usual | dict(cluster)}],
            "users": [{"name": name, "user": user}],
        }
        write_atomically(self.directory / file, yaml.safe_dump(document).encode())
        return self.directory / file

    async def kubectl(self, *paths, env=()):
        review = self.directory / "review.json"
        review.write_text(json.dumps(_REVIEW))
        argv = [await tools.program("kubectl"), "create", "--raw", _REVIEWS, "-f", review]
        files = {"KUBECONFIG": ":".join(map(str, paths)), "HOME": str(self.directory)}
        return await run(*argv, env=files | dict(env))

    async def ours(self, *paths, env=()):
        with self._monkeypatch.context() as patch:
            for name, value in {"KUBECONFIG": ":".join(map(str, paths)), **dict(env)}.items():
                patch.setenv(name, value)
            async with Client(kubeconfig_credentials()) as client:
                return await whoami(client)

    async def agreed(self, *paths, env=()):
        """The user, who must be the same for kubectl and for us."""
        ran = await self.kubectl(*paths, env=env)
        assert ran.status == 0, ran.err
        user = json.loads(ran.out)["status"]["userInfo"]
        assert await self.ours(*paths, env=env) == user
        return user


class Plugin:
    """A script beside the kubeconfig. It records each run, then does what it was last told."""

    def __init__(self, directory):
        self._log, self._action = directory / "runs", directory / "action"
        self._log.touch()
        script = directory / "plugin"
        record = 'printf "%s\\t" "$PWD" "$1" "$COLOUR"; '
        record += 'printf %s "$KUBERNETES_EXEC_INFO" | tr -d "\\n"'
        script.write_text(f"#!/bin/sh\n({record}; echo) >>{self._log}\n. {self._action}\n")
        script.chmod(0o700)

    def user(self, **fields):
        usual = {"apiVersion": V1, "command": "./plugin", "interactiveMode": "Never"}
        return {"exec": usual | fields}

    def does(self, shell):
        write_atomically(self._action, shell.encode())

    def gives(self, *, seconds=None, version=V1, **status):
        if seconds is not None:
            end = datetime.now(UTC) + timedelta(seconds=seconds)
            status["expirationTimestamp"] = end.isoformat()
        answer = {"apiVersion": version, "kind": "ExecCredential", "status": status}
        self.does(f"printf %s {shlex.quote(json.dumps(answer))}")

    def gives_certificate(self, identity, **options):
        cert, key = identity.cert.read_text(), identity.key.read_text()
        self.gives(clientCertificateData=cert, clientKeyData=key, **options)

    def runs(self):
        """For each: its directory, first argument, $COLOUR, and the ExecCredential it was sent."""
        lines = [line.split("\t") for line in self._log.read_text().split("\n")[:-1]]
        return [(*line[:3], json.loads(line[3])) for line in lines]
