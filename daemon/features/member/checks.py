"""The checks that `doctor` runs on this cluster's CA and addresses. They change nothing."""

from clustermesh.peers.authority import fingerprint
from daemon.local.mesh.credentials import LocalAuthority
from daemon.local.mesh.endpoints import MESH_SERVICES, MeshService
from daemon.local.mesh.peer import CA_SECRET, IDENTITIES, IDENTITY, MESH_SERVICE
from daemon.runtime.findings import Finding, failure, ok, safe
from kube.api.client import Client
from kube.errors import ApiError

_CA, _ENDPOINTS = "CA", "endpoints"
_OVERRIDE = "or list the addresses in the chart's mesh.endpoints"
_UPGRADE = "upgrade the chart with mesh.enabled, which makes it"


async def check(client: Client, authority: LocalAuthority) -> list[Finding]:
    namespace = authority.namespace
    try:
        async with client:
            secret = await authority.cache.refresh(namespace, CA_SECRET)
            identity = await client.get(IDENTITIES, namespace, IDENTITY)
            by_name = f"metadata.name={MESH_SERVICE}"
            services, _ = await client.list_all(MESH_SERVICES, namespace, fields=by_name)
    except ApiError as error:
        fix = "correct what the other checks of this cluster report"
        return [failure("member", "Unreadable", str(error), fix)]
    found = list(authority.problems())
    if secret is None or identity is None:
        missing = (
            f"ConfigMap {namespace}/{IDENTITY}" if secret else f"Secret {namespace}/{CA_SECRET}"
        )
        return [failure("member", "Missing", f"the {missing} does not exist", _UPGRADE)]
    if authority.keys and not found:
        signing = authority.keys.signing.certificate
        end = f"{signing.not_valid_after_utc:%Y-%m-%d}"
        found.append(ok(_CA, f"{fingerprint(signing)[:16]} signs, and is valid until {end}"))
    if endpoints := identity.data.endpoints:
        return [*found, ok(_ENDPOINTS, safe(endpoints.replace(",", ", ")))]
    return [*found, _why_no_endpoints(next(iter(services), None), namespace)]


def _why_no_endpoints(service: MeshService | None, namespace: str) -> Finding:
    name = f"the Service {namespace}/{MESH_SERVICE}"
    if service is None:
        message, fix = f"{name} does not exist", _UPGRADE
    elif service.spec.type == "LoadBalancer" and not service.status.load_balancer.ingress:
        message = f"{name} has no load balancer, so peers have no address for this cluster"
        fix = f"see its Events; without load balancers, set mesh.service.type=NodePort, {_OVERRIDE}"
    elif service.spec.type == "NodePort":
        message = f"no exporter has found a ready Node for {name}"
        fix = f"set the chart's mesh.service.type=NodePort, which lets it list nodes, {_OVERRIDE}"
    else:
        message, fix = f"no exporter has published the address of {name}", "read the exporter's log"
    return failure(_ENDPOINTS, "NoAddress", message, fix)
