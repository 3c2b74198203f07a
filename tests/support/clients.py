"""kubectl, our own commands, and status objects as plain dicts."""

import asyncio
import signal
import uuid
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from lab.host import tools
from lab.host.process import clean_environment
from lab.servers.daemons import PROGRAM
from lab.waiting import until
from tests.support.features import permissions
from tests.support.forks import client as forks
from tests.support.waits import eventually

CRDS = Path(__file__).parents[2] / "helm/clustermesh-sync/crds"
CRD = CRDS / "servicesyncstatus.yaml"
RBAC = "rbac.authorization.k8s.io/v1"


class Ran(NamedTuple):
    status: int
    out: str
    err: str


async def run(*argv, env=()):
    pipe, nothing = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        *map(str, argv),
        stdin=nothing,
        stdout=pipe,
        stderr=pipe,
        env=clean_environment() | dict(env),
    )
    out, err = await process.communicate()
    assert b"Traceback" not in err, err.decode()
    return Ran(process.returncode, out.decode(), err.decode())


async def command(*args, env=()):
    """Runs `clustermesh-sync` to its end."""
    with TemporaryFile() as out, TemporaryFile() as err:
        child = forks.spawn([*PROGRAM, *args], clean_environment() | dict(env), out, err)
        try:
            await until(lambda: child.poll() is not None, "the command to end", timeout=240)
        finally:
            child.send_signal(signal.SIGKILL)
        out.seek(0)
        err.seek(0)
        ran = Ran(child.poll(), out.read().decode(), err.read().decode())
    assert "Traceback" not in ran.err, ran.err
    return ran


class Kubectl:
    def __init__(self, plane, namespace="default"):
        self._flags = [f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.directory}/cache"]
        self._flags.append(f"--namespace={namespace}")

    async def __call__(self, *args):
        ran = await run(await tools.program("kubectl"), *self._flags, *args)
        assert ran.status == 0, ran.err
        return ran.out


async def install_crd(plane, path=CRD):
    await Kubectl(plane)("apply", "-f", path)
    await Kubectl(plane)("wait", "--for=condition=Established", "-f", path)


def status_path(namespace, name=""):
    root = f"/apis/clustermesh-sync.dev/v1alpha1/namespaces/{namespace.name}/servicesyncstatuses"
    return f"{root}/{name}" if name else root


async def status_objects(namespace):
    found = await namespace.api.request("GET", status_path(namespace))
    return {item["metadata"]["name"]: item for item in found["items"]}


async def status_of(namespace, name):
    return (await namespace.api.request("GET", status_path(namespace, name)))["status"]


def conditions(status):
    return {each["type"]: (each["status"], each["reason"]) for each in status["conditions"]}


async def events(namespace):
    found = await namespace.api.items("v1", "Event", namespace.name)
    return [each for each in found if each["source"].get("component") == "clustermesh-sync"]


def cilium_config(namespace="kube-system", **data):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": namespace, "name": "cilium-config"},
        "data": {key.replace("_", "-"): value for key, value in data.items()},
    }


async def is_allowed(api, **review):
    """The authorizer's answer to a SubjectAccessReview. It lags a moment behind RBAC's objects."""
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return (await api.request("POST", path, {"spec": review}))["status"]["allowed"]


async def account_with(plane, features, without=()):
    """A new ServiceAccount with those features' permissions: its name, and its kubeconfig."""
    name = f"account-{uuid.uuid4().hex[:8]}"
    granted = [
        {"group": group, "resource": resource, "verb": verb}
        for group, resource, verb in await permissions(features)
        if (verb, resource) not in without
    ]
    rules = [
        {"apiGroups": [each["group"]], "resources": [each["resource"]], "verbs": [each["verb"]]}
        for each in granted
    ]
    common = {"apiVersion": RBAC, "metadata": {"name": name}}
    await plane.api.create({**common, "kind": "ClusterRole", "rules": rules})
    await plane.api.create(
        {
            **common,
            "kind": "ClusterRoleBinding",
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
        }
    )
    user = f"system:serviceaccount:default:{name}"
    await eventually(lambda: is_allowed(plane.api, user=user, resourceAttributes=granted[0]))
    return f"default/{name}", plane.kubeconfig_for(await plane.token("default", name))
