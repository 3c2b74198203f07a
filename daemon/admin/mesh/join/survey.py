"""Reads the facts of one cluster. It changes nothing, and reads Secrets only through helm."""

import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_network
from typing import Any

from daemon.admin.mesh.clusters import Cluster, MeshError, require_rights
from daemon.admin.mesh.join import corefile, helm, ranges
from daemon.admin.mesh.join.facts import CONFIG_MAPS, ConfigMap, Facts, Release, Untyped
from daemon.admin.mesh.peers import USUAL_NAMESPACE, chart_binding, read_identity, read_peers
from daemon.diagnostics.cilium import CiliumConfig, read_cilium_config
from daemon.local.mesh.admission import Network
from daemon.local.mesh.peer import PEERS
from daemon.runtime.feature import Permission
from daemon.runtime.findings import failure
from kube.api.client import Client
from kube.errors import ApiError
from kube.types import (
    NAMESPACES,
    SERVICE_CIDRS,
    SERVICES,
    ObjectMeta,
    Resource,
    ServiceCidr,
    ServiceCidrSpec,
    cluster_ips,
)

RELEASE = "clustermesh-sync"

_READS = (
    Permission("", "namespaces", ("get",)),
    Permission("", "nodes", ("list",)),
    Permission("", "configmaps", ("get",)),
    Permission("", "services", ("get",)),
    Permission("rbac.authorization.k8s.io", "clusterrolebindings", ("get",)),
    Permission("networking.k8s.io", "servicecidrs", ("list",)),
    Permission("clustermesh-sync.dev", "peers", ("list",)),
)


_NODES = Resource("v1", "nodes", Untyped)
_CALICO_POOLS = Resource("crd.projectcalico.org/v1", "ippools", Untyped)
_OPENSHIFT_NETWORKS = Resource("config.openshift.io/v1", "networks", Untyped)


async def survey(cluster: Cluster, asked_namespace: str | None) -> Facts:
    client = cluster.client
    await require_rights(cluster, _READS)
    namespace, release, manager = await _installation(cluster, asked_namespace)
    cilium = await read_cilium_config(client, None)
    nodes, _ = await client.list_all(_NODES)
    kubeadm = await client.get(CONFIG_MAPS, USUAL_NAMESPACE, "kubeadm-config")
    settings = kubeadm.data.get("ClusterConfiguration", "") if kubeadm else ""
    service_cidrs, no_service_cidr = await _service_cidrs(client, settings)
    addresses = (each["address"] for node in nodes for each in node.status.get("addresses", ()))
    return Facts(
        context=cluster.context,
        version=cluster.version,
        clock=cluster.clock,
        namespace=namespace,
        has_namespace=await client.get(NAMESPACES, "", namespace) is not None,
        release=release,
        manager=manager,
        identity=await read_identity(cluster.client, namespace),
        peers=await read_peers(cluster),
        has_peer_crd=await client.serves(PEERS),
        cilium=cilium,
        pod_ranges=await _pod_ranges(client, cilium, nodes, settings),
        node_ranges=_networks(addresses),
        service_cidrs=service_cidrs,
        no_service_cidr=no_service_cidr,
        dns_config=await dns_config(client),
        dns_address=await dns_address(client, namespace),
    )


async def dns_config(client: Client) -> dict[str, ConfigMap]:
    found = [await client.get(CONFIG_MAPS, USUAL_NAMESPACE, name) for name in corefile.CONFIG_MAPS]
    return {each.metadata.name: each for each in found if each}


async def dns_address(client: Client, namespace: str) -> str:
    """The cluster IP of our DNS server, or "" if it is not installed."""
    return next(iter(cluster_ips(await client.get(SERVICES, namespace, corefile.SERVICE))), "")


async def _installation(cluster: Cluster, asked: str | None) -> tuple[str, Release | None, str]:
    """The chart's namespace, its release, and what manages it if that is not plain Helm."""
    binding = await chart_binding(cluster.client)
    meta = binding.metadata if binding else ObjectMeta()
    namespace = (binding and binding.namespace) or asked or USUAL_NAMESPACE
    if asked and asked != namespace:
        message = f"the chart is installed in {namespace}, and a cluster takes only one release"
        raise MeshError(failure(cluster.context, "Namespace", message, "Leave out --namespace."))
    name = meta.annotations.get("meta.helm.sh/release-name", "")
    if binding and not name:
        return namespace, None, "a tool other than Helm"
    release = await helm.read_release(cluster, namespace, name or RELEASE)
    if "helm.toolkit.fluxcd.io/name" in meta.labels:
        return namespace, release, "Flux"
    if release and not re.match(rf"{RELEASE}-v?\d", release.chart):
        return namespace, None, f"the release {release.name} of the chart {release.chart}"
    if binding and not release:
        return namespace, None, f"the release {name}, of which Helm has no record"
    return namespace, release, ""


async def _pod_ranges(
    client: Client, cilium: CiliumConfig | None, nodes: Iterable[Untyped], kubeadm: str
) -> tuple[Network, ...]:
    """The network plugin's own pools if it has any, since it then ignores the Nodes' ranges."""
    texts: list[str] = []
    config = cilium.data if cilium else {}
    if config.get("ipam") == "cluster-pool":
        for family, default in (("ipv4", "true"), ("ipv6", "false")):
            if config.get(f"enable-{family}", default) == "true":
                texts += config.get(f"cluster-pool-{family}-cidr", "").replace(",", " ").split()
    for resource in (_CALICO_POOLS, _OPENSHIFT_NETWORKS):
        if not texts and await client.serves(resource):
            for each in (await client.list_all(resource))[0]:
                pools = each.spec.get("clusterNetwork", [each.spec])
                texts += (p.get("cidr", "") for p in pools if _is_for_pods(p))
    if not texts:
        texts += _kubeadm_ranges(kubeadm, "podSubnet")
        texts += (text for node in nodes for text in node.spec.get("podCIDRs", ()))
    return _networks(texts)


def _is_for_pods(pool: dict[str, Any]) -> bool:
    # A disabled pool of Calico's often names another cluster's Pods, to exempt them from NAT.
    return not pool.get("disabled") and "Workload" in pool.get("allowedUses", ["Workload"])


async def _service_cidrs(
    client: Client, kubeadm: str
) -> tuple[dict[str, tuple[Network, ...]], str]:
    """The Service ranges by name, and why no ServiceCIDR can be created, if none can."""
    try:
        listed, _ = await client.list_all(SERVICE_CIDRS)
    except ApiError as error:
        if error.code != 404:
            raise
        own = cluster_ips(await client.get(SERVICES, "default", "kubernetes"))
        texts = [*own, *_kubeadm_ranges(kubeadm, "serviceSubnet")]
        return {ranges.ORDINARY: _networks(texts)}, "ServiceCIDRs need Kubernetes 1.33"
    found = {each.metadata.name: _networks(each.spec.cidrs) for each in listed}
    if ranges.NAME not in found:
        trial = ServiceCidrSpec((str(ranges.CANDIDATES[4][0]),))
        try:
            await client.create(
                SERVICE_CIDRS, ServiceCidr(ObjectMeta(ranges.NAME), trial), dry_run=True
            )
        except ApiError as error:
            if not error.refused:
                raise
            return found, f"the cluster refuses a new ServiceCIDR ({error})"
    return found, ""


def _kubeadm_ranges(settings: str, key: str) -> list[str]:
    found = re.search(rf"^\s*{key}:(.*)", settings, re.MULTILINE)
    return re.findall(r"[0-9a-fA-F.:]+/\d+", found[1]) if found else []


def _networks(texts: Iterable[str]) -> tuple[Network, ...]:
    found = []
    for text in texts:
        with suppress(ValueError):  # such as a Node's host name
            found.append(ip_network(text, strict=False))
    return tuple(found)
