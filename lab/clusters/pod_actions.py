"""The subcommands that need real Pods."""

import re
from collections import Counter
from pathlib import Path

from kube.errors import ApiError
from kube.mcs import SERVICE_IMPORTS
from lab.clients.api import Api, Json, collection
from lab.clusters import demo, multicluster
from lab.clusters.control import Access
from lab.clusters.report import escaped, print_table
from lab.errors import LabError
from lab.nodes import stream, workloads
from lab.waiting import until

MAX_REPLICAS = 20
_LABEL = "[a-z0-9-]{1,63}"
_TARGET = re.compile(
    rf"(?:({_LABEL})/)?({_LABEL})(?:\.({_LABEL})(?:\.svc[.a-z]*)?)?(?::(\d{{1,5}}))?"
)
# Stop after this many failures with no success, since each may take seconds to time out.
_MAX_INITIAL_FAILURES = 3


async def request(cluster: str, access: Access, target: str, count: int) -> bool:
    """Sends requests from a Pod, and prints which clusters answered. False if one failed."""
    if not access.nodes:
        raise LabError("no Pod runs in this lab to send a request: start it with --nodes")
    if not (match := _TARGET.fullmatch(target.strip().lower())):
        raise LabError(f"{target!r} is not a Service: write web, shop/web or shop/web:80")
    namespace, name = match[1] or match[3] or demo.NAMESPACE, match[2]
    imported = f".svc.{multicluster.ZONE}" in match[0]
    host = f"{name}.{namespace}" + (f".svc.{multicluster.ZONE}" if imported else "")
    async with access.api() as api:
        service = await (_import if imported else _service)(api, cluster, namespace, name)
    port = int(match[4]) if match[4] else _port_of(service, host)
    if not 0 < port < 65536:
        raise LabError(f"a port is from 1 to 65535, not {port}")
    env = {"KUBECONFIG": access.kubeconfig, "HOME": str(Path(access.kubeconfig).parent)}
    async with stream.requests(env, host, port, count=count, period=0) as sent:
        await until(
            lambda: sent.ended or (not sent.counts and len(sent.failures) >= _MAX_INITIAL_FAILURES),
            "the requests to end",
            timeout=60 + 10 * count,
        )
    print(f"{len(sent.replies)} sent from a Pod in {cluster} to http://{sent.target}/\n")
    _print_outcome(sent)
    return not sent.failures


async def scale(access: Access, cluster: str, service: str, replicas: int) -> list[str]:
    """Scales a demo Service's Pods, and returns their addresses once exactly that many run."""
    if replicas > MAX_REPLICAS:
        raise LabError(f"a node has room for {MAX_REPLICAS} Pods of a service, not {replicas}")
    workload = workloads.backends(
        demo.NAMESPACE, service, cluster, replicas, stateful=service == "db"
    )
    addresses: list[str] = []
    async with access.api() as api:
        await api.patch(workload, {"spec": {"replicas": replicas}})

        async def settled() -> bool:
            pods = await api.items("v1", "Pod", demo.NAMESPACE, f"app={service}")
            addresses[:] = sorted(pod["status"]["podIP"] for pod in pods if workloads.is_ready(pod))
            return len(pods) == len(addresses) == replicas

        await until(settled, f"{replicas} ready Pods", timeout=120, period=0.25)
    return addresses


async def _service(api: Api, cluster: str, namespace: str, name: str) -> Json:
    try:
        return await api.request("GET", f"{collection('v1', 'Service', namespace)}/{name}")
    except ApiError as error:
        if error.code != 404:
            raise
        raise LabError(
            f"{cluster} has no Service {namespace}/{name}. "
            "A cluster needs a global Service itself, even if all of its Pods are elsewhere. "
            f"An exported one is {name}.{namespace}.svc.{multicluster.ZONE}."
        ) from error


async def _import(api: Api, cluster: str, namespace: str, name: str) -> Json:
    if not await api.client.serves(SERVICE_IMPORTS):
        raise LabError(f"{cluster} has no ServiceImport CRD: run `clustermesh-sync join` first")
    for found in await api.items(multicluster.API_VERSION, "ServiceImport", namespace):
        if found["metadata"]["name"] == name:
            return found
    raise LabError(
        f"{cluster} has no ServiceImport {namespace}/{name}. "
        f"It needs a ServiceExport in some cluster, and the namespace in {cluster}."
    )


def _port_of(service: Json, host: str) -> int:
    first: Json = next(iter(service["spec"].get("ports", ())), {})
    # Nothing translates the port of a headless Service.
    headless = service["spec"].get("clusterIP") == "None" or service["spec"]["type"] == "Headless"
    port = first.get("targetPort" if headless else "port")
    if not isinstance(port, int):
        raise LabError(f"give the port too, as in {host}:8080")
    return port


def _print_outcome(sent: stream.Stream) -> None:
    answers = Counter(
        name if name in demo.CLUSTERS else "(unnamed)" for name in sent.counts.elements()
    )
    if answers:
        rows = [[name, str(count)] for name, count in sorted(answers.items())]
        print_table(["ANSWERED BY", "REQUESTS"], rows)
    if "(unnamed)" in answers:
        print("To be counted for its cluster, a Pod starts its answer with the cluster's name.")
    for error, count in Counter(reply.error for reply in sent.failures).most_common():
        print(f"{count} failed: {escaped(error)}")
