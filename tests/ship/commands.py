"""helm and kubectl, run as a user would."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import yaml

from lab.clients import objects
from lab.host import tools

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm" / "clustermesh-sync"
SIDECAR = ROOT / "helm" / "sidecar"

EXPORTER = {
    "enabled": True,
    "clusterID": 2,
    "etcd": {"endpoints": ["https://west-mesh-etcd:2379"], "secretName": "mesh-admin"},
}
EVERY_OPTION = {
    "mirrorEndpoints": {"enabled": True},
    "consul": {
        "address": "https://127.0.0.1:8501",
        "tlsServerName": "consul.test",
        "secret": {"name": "consul", "caKey": "ca.crt", "certKey": "tls.crt", "keyKey": "tls.key"},
    },
    "cilium": {"caBundle": {"enabled": True}, "externalKVStore": True},
    "hostAliases": [{"ip": "192.0.2.10", "hostnames": ["east.mesh.cilium.io"]}],
    "image": {"digest": "sha256:" + "0" * 64, "pullSecrets": ["registry"]},
    "nodeSelector": {"kubernetes.io/os": "linux"},
    "tolerations": [{"operator": "Exists"}],
    "commonLabels": {"app.kubernetes.io/part-of": "mesh", "example.com/cost-centre": "42"},
    "serviceAccount": {"annotations": {"example.com/role": "mesh-reader"}},
    "podLabels": {"team": "mesh"},
    "podAnnotations": {"team": "mesh"},
    "extraArgs": ["--k8s-client-qps=50"],
    "extraEnv": [{"name": "TZ", "value": "UTC"}],
    "extraVolumes": [{"name": "extra", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
    "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "alerts": {"enabled": True},
    "dashboard": {"enabled": True},
    "networkPolicy": {
        "enabled": True,
        "metricsFrom": [{"namespaceSelector": {}}],
        "egress": [{"ports": [{"port": 6443}]}],
    },
    "exporter": EXPORTER,
}


class CommandError(AssertionError):
    pass


def run(*argv, stdin="", env=None):
    """What it printed. A failure raises CommandError with its message."""
    __tracebackhide__ = True
    argv = list(map(str, argv))
    done = subprocess.run(
        argv, input=stdin, env=os.environ | (env or {}), capture_output=True, text=True, timeout=300
    )
    if done.returncode:
        raise CommandError(f"{shlex.join(argv)}\n{done.stdout}\n{done.stderr}")
    return done.stdout


class Commands:
    """Both keep their caches in `home`, and see no cluster but that of `kubeconfig`."""

    def __init__(self, programs, home, kubeconfig, enter):
        self._helm, self._kubectl = ([*enter, program] for program in programs)
        self._environment = {"HOME": str(home), "KUBECONFIG": str(kubeconfig)}

    @classmethod
    async def create(cls, home, kubeconfig=os.devnull, enter=()):
        programs = [await tools.program(name) for name in ("helm", "kubectl")]
        return cls(programs, home, kubeconfig, enter)

    def helm(self, *args, values=None):
        given = [] if values is None else ["--values=-"]
        return run(*self._helm, *args, *given, stdin=json.dumps(values), env=self._environment)

    def render(self, **values):
        """The objects by (kind, name)."""
        text = self.helm("template", CHART, values={"clusterName": "west", **values})
        return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(text) if o}

    def install(self, namespace, **values):
        """Installs or upgrades, and gives the notes."""
        arguments = ["--install", "--reset-values", "-n", namespace, "clustermesh-sync", CHART]
        return self.helm("upgrade", *arguments, values=values)

    def kubectl(self, *args, stdin=""):
        return run(*self._kubectl, *args, stdin=stdin, env=self._environment)

    def get(self, namespace, *args):
        return json.loads(self.kubectl("get", "-n", namespace, *args, "-o=json"))

    def apply(self, namespace, *items, flags=()):
        document = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        return self.kubectl("apply", "-n", namespace, "-f-", *flags, stdin=document)

    def create_restricted_namespace(self, name):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.apply(name, objects.namespace(name, labels=labels))
