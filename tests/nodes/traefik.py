"""Real Traefik on a cluster's node, as its ingress controller and as the Gateway `public`."""

from contextlib import asynccontextmanager

import yaml

from lab.host import tools

INGRESS_PORT, GATEWAY_PORT = 8000, 8001

_GROUP = "gateway.networking.k8s.io"
# Traefik serves no route until it has listed every one of these kinds.
_PLURALS = {
    "BackendTLSPolicy": "backendtlspolicies",
    "Gateway": "gateways",
    "GatewayClass": "gatewayclasses",
    "GRPCRoute": "grpcroutes",
    "HTTPRoute": "httproutes",
    "ReferenceGrant": "referencegrants",
    "TLSRoute": "tlsroutes",
}
_FLAGS = (
    "--global.checkNewVersion=false",
    "--global.sendAnonymousUsage=false",
    "--log.level=INFO",
    f"--entryPoints.ingress.address=:{INGRESS_PORT}",
    "--entryPoints.ingress.asDefault=true",
    f"--entryPoints.gateway.address=:{GATEWAY_PORT}",
    "--providers.kubernetesIngress",
    "--providers.kubernetesGateway",
)


def _object(**fields):
    return {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "properties": fields}


def _list_of(item):
    return {"type": "array", "items": item}


def _string(default):
    return {"type": "string", "default": default}


# Traefik relies on the apiserver to fill in these fields of an HTTPRoute.
_ROUTE = _object(
    spec=_object(
        parentRefs=_list_of(_object(group=_string(_GROUP), kind=_string("Gateway"))),
        rules=_list_of(
            _object(
                matches=_list_of(_object())
                | {"default": [{"path": {"type": "PathPrefix", "value": "/"}}]}
            )
        ),
    )
)


def _definition(kind, plural):
    """A CRD for one kind of the Gateway API, which accepts any fields."""
    version = {
        "name": "v1beta1" if kind == "ReferenceGrant" else "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": _ROUTE if kind == "HTTPRoute" else _object()},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{_GROUP}",
            # The apiserver requires this annotation for a group under k8s.io.
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests only"},
        },
        "spec": {
            "group": _GROUP,
            "scope": "Cluster" if kind == "GatewayClass" else "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }


def _classes_and_gateway(namespace):
    listener = {"name": "http", "protocol": "HTTP", "port": GATEWAY_PORT}
    return [
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "IngressClass",
            "metadata": {"name": "traefik"},
            "spec": {"controller": "traefik.io/ingress-controller"},
        },
        {
            "apiVersion": f"{_GROUP}/v1",
            "kind": "GatewayClass",
            "metadata": {"name": "traefik"},
            "spec": {"controllerName": "traefik.io/gateway-controller"},
        },
        {
            "apiVersion": f"{_GROUP}/v1",
            "kind": "Gateway",
            "metadata": {"namespace": namespace, "name": "public"},
            "spec": {"gatewayClassName": "traefik", "listeners": [listener]},
        },
    ]


@asynccontextmanager
async def running_traefik(cluster, namespace):
    """Runs Traefik at the node's address. Its Gateway takes the routes of `namespace`."""
    for kind, plural in _PLURALS.items():
        await cluster.api.apply(_definition(kind, plural))
    await cluster.kubectl("wait", "--for=condition=Established", "crds", "--all")
    await cluster.kubectl("apply", "-f", "-", stdin=yaml.dump_all(_classes_and_gateway(namespace)))
    process = cluster.node.process(await tools.program("traefik"), *_FLAGS)
    process.env["KUBECONFIG"] = str(cluster.kubeconfig)

    async def programmed():
        (gateway,) = await cluster.api.items(f"{_GROUP}/v1", "Gateway", namespace)
        conditions = gateway.get("status", {}).get("conditions", ())
        return ("Programmed", "True") in [(each["type"], each["status"]) for each in conditions]

    async with process:
        await process.until(programmed, "it served the Gateway", timeout=60, period=0.25)
        yield
