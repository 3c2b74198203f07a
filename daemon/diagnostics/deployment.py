"""Reads the daemon's account and settings from its Deployment, for when it cannot be asked."""

from collections.abc import Mapping
from typing import NamedTuple

from daemon.diagnostics.cilium import find_by_name
from kube.api.client import Client
from kube.types import Resource, Workload

NAME = "clustermesh-sync"
_DEPLOYMENTS = Resource("apps/v1", "deployments", Workload)


class Deployed(NamedTuple):
    namespace: str
    account: str
    variables: Mapping[str, str]


async def find_deployment(client: Client) -> Deployed | None:
    """The chart's Deployment, if we may search for it and there is one. Raises ApiError."""
    found = await find_by_name(client, _DEPLOYMENTS, NAME) or ()
    if len(found) != 1:
        return None
    pod = found[0].spec.template.spec
    variables = {each.name: each.value for container in pod.containers for each in container.env}
    return Deployed(found[0].metadata.namespace, pod.service_account_name, variables)
