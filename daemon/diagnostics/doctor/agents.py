"""Checks the version of Cilium's agents, since some take our slices for local endpoints."""

import re

from daemon.diagnostics.doctor.steps import Fault
from daemon.runtime.findings import Finding, ok, warning
from kube.api.client import Client
from kube.errors import ApiError
from kube.types import Resource, Workload

_CHECK = "cilium-agent"
_TAG = re.compile(r":v?(\d+)\.(\d+)\.(\d+)[^/]*$")
_FIRST_AFFECTED, _LAST_AFFECTED = (1, 19, 0), (1, 19, 3)
_DAEMON_SETS = Resource("apps/v1", "daemonsets", Workload)


async def check_agents(client: Client, namespace: str) -> list[Finding]:
    """Reads the version from the image of the DaemonSet `cilium`. Empty if that shows none."""
    try:
        agents = await client.get(_DAEMON_SETS, namespace, "cilium")
    except ApiError as error:
        if error.code != 403:
            raise
        return []
    containers = agents.spec.template.spec.containers if agents else ()
    image = next((each.image for each in containers if each.name == "cilium-agent"), "")
    if not (tag := _TAG.search(image)):
        return []
    version = ".".join(tag.groups())
    if not _FIRST_AFFECTED <= tuple(map(int, tag.groups())) <= _LAST_AFFECTED:
        return [ok(_CHECK, f"{version} is not known to take our slices for local endpoints")]
    detail = (
        f"Cilium {version} probably takes the endpoints in our slices for local ones, so a synced "
        "global Service with service.cilium.io/affinity: local sends traffic to other clusters too"
    )
    fix = "upgrade Cilium to 1.19.4 or later, or export such Services and use their imports"
    return [warning(_CHECK, Fault.AFFINITY_BROKEN, detail, fix)]
