"""Runs the `helm` on the PATH, version 3 or 4, with the chart that ships in this package."""

import asyncio
import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

import daemon
from daemon.admin.mesh.clusters import Cluster, MeshError
from daemon.admin.mesh.join.facts import Chart, Release, Values
from daemon.runtime.findings import failure

# A wheel has the chart beside the packages, as the repository does.
CHART = Path(daemon.__file__).parents[1] / "helm" / "clustermesh-sync"

_OLDEST = (3, 13)  # the first with --dry-run=server
_GET_HELM = "Install Helm 3.13 or newer: https://helm.sh/docs/intro/install/"


def read_chart() -> Chart:
    version = yaml.safe_load((CHART / "Chart.yaml").read_bytes())["version"]
    return Chart(version, yaml.safe_load((CHART / "values.yaml").read_bytes()))


def read_crds() -> list[dict[str, Any]]:
    return [yaml.safe_load(path.read_bytes()) for path in sorted(CHART.glob("crds/*.yaml"))]


async def require_helm() -> None:
    """Raises MeshError unless the PATH has a helm that is new enough."""
    if not shutil.which("helm"):
        raise MeshError(failure("", "NoHelm", "join runs helm, and the PATH has none", _GET_HELM))
    text = await _run("", "version", "--short")
    found = re.search(r"v(\d+)\.(\d+)", text)
    if not found or tuple(map(int, found.groups())) < _OLDEST:
        message = f"the helm on the PATH is too old: {text.strip()}"
        raise MeshError(failure("", "OldHelm", message, _GET_HELM))


async def read_release(cluster: Cluster, namespace: str, name: str) -> Release | None:
    try:
        history = await _run_in(cluster, namespace, "history", name, "--max=1", "--output=json")
    except MeshError as error:
        if "release: not found" in str(error):
            return None
        raise
    last = json.loads(history)[-1]
    if last["status"] == "uninstalled":  # with --keep-history
        return None
    values = await _run_in(cluster, namespace, "get", "values", name, "--output=json")
    return Release(name, last["revision"], last["status"], last["chart"], json.loads(values) or {})


async def upgrade(cluster: Cluster, namespace: str, name: str, values: Values, *flags: str) -> None:
    """Installs or upgrades the release, with exactly these values. It does not wait for Pods."""
    given = ("--install", "--skip-crds", "--reset-values", "--values=-", *flags)
    await _run_in(cluster, namespace, "upgrade", name, str(CHART), *given, stdin=json.dumps(values))


async def finish(cluster: Cluster, namespace: str, release: Release) -> None:
    """Completes a revision that was left pending, which makes helm refuse any upgrade.

    A rollback to that same revision creates what is missing, and deletes nothing.
    """
    await _run_in(cluster, namespace, "rollback", release.name, str(release.revision))


async def _run_in(cluster: Cluster, namespace: str, *arguments: str, stdin: str = "") -> str:
    where = (f"--kube-context={cluster.context}", f"--namespace={namespace}")
    paths = os.pathsep.join(map(os.path.expanduser, cluster.kubeconfig.split(os.pathsep)))
    return await _run(cluster.context, *arguments, *where, kubeconfig=paths, stdin=stdin)


async def _run(context: str, *arguments: str, kubeconfig: str = os.devnull, stdin: str = "") -> str:
    # HELM_KUBEAPISERVER and its like would send helm to another cluster than the one we checked.
    variables = {key: text for key, text in os.environ.items() if not key.startswith("HELM_KUBE")}
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *("helm", *arguments),
            env=variables | {"KUBECONFIG": kubeconfig},
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
        )
    except OSError as error:
        message = f"cannot run helm: {error.strerror}"
        raise MeshError(failure(context, "NoHelm", message, _GET_HELM)) from None
    try:
        output, errors = await process.communicate(stdin.encode())
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            process.terminate()  # helm then marks its revision as failed
        await process.wait()
        raise
    if process.returncode:
        why = " ".join(errors.decode(errors="replace").split("Error: ", 1)[-1].split())
        message = f"helm {arguments[0]} failed: {why or f'exit status {process.returncode}'}"
        raise MeshError(
            failure(context, "HelmFailed", message, "Correct that, and run this again.")
        )
    return output.decode(errors="replace")
