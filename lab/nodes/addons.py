"""What a provider adds to a cluster: load balancers, and the ConfigMap that configures CoreDNS."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from ipaddress import ip_network
from pathlib import Path

from kube.errors import ApiError
from kube.types import Object, Resource
from lab.clients.api import Api, Json

DNS_CONFIG: Json = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"namespace": "kube-system", "name": "coredns"},
}
# It has no cache, so that a test sees each change at once.
COREFILE = """\
.:53 {
    errors
    kubernetes cluster.local in-addr.arpa {
        ttl 5
    }
    reload 2s 1s
    loadbalance
}
"""


def write_corefile(path: Path, text: str, kubeconfig: Path) -> None:
    """Writes a Corefile, and adds the kubeconfig that CoreDNS needs because it is not a Pod."""
    line = f'\n        kubeconfig "{kubeconfig}" lab'
    draft = path.with_suffix(".new")
    draft.write_text(re.sub(r"(?m)^\s*kubernetes\b.*\{", lambda start: start[0] + line, text))
    draft.replace(path)


async def follow_dns_config(api: Api, corefile: Path, kubeconfig: Path) -> None:
    """Keeps CoreDNS's file equal to its ConfigMap, as a kubelet keeps a mounted one."""

    async def copy() -> None:
        text = (await api.get(DNS_CONFIG)).get("data", {}).get("Corefile", "")
        write_corefile(corefile, text, kubeconfig)

    await _on_each_change(api, "configmaps", "kube-system", copy)


async def assign_load_balancers(api: Api, addresses: str) -> None:
    """Gives each LoadBalancer Service an address from that range, which kube-proxy then serves."""

    async def assign() -> None:
        found = await api.request("GET", "/api/v1/services?fieldSelector=spec.type=LoadBalancer")
        taken = {entry.get("ip") for service in found["items"] for entry in _ingress(service)}
        free = (ip for ip in map(str, ip_network(addresses).hosts()) if ip not in taken)
        # A Service with a class asks for some other controller.
        waiting = [
            {"apiVersion": "v1", "kind": "Service", **service}
            for service in found["items"]
            if not _ingress(service) and "loadBalancerClass" not in service["spec"]
        ]
        for service, ip in zip(waiting, free, strict=False):
            status = {"loadBalancer": {"ingress": [{"ip": ip}]}}
            await api.patch(service, {"status": status}, "/status")

    await _on_each_change(api, "services", "", assign)


def _ingress(service: Json) -> list[Json]:
    return list(service["status"]["loadBalancer"].get("ingress", ()))


async def _on_each_change(
    api: Api, plural: str, namespace: str, act: Callable[[], Awaitable[None]]
) -> None:
    resource = Resource("v1", plural, Object)
    while True:
        # Users stop the apiserver on purpose.
        with suppress(ApiError):
            _, revision = await api.client.list_all(resource, namespace)
            await act()
            async with aclosing(api.client.watch(resource, revision, namespace)) as events:
                async for _ in events:
                    await act()
        await asyncio.sleep(1)
