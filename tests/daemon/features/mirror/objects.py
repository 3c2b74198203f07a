"""Hand-written Endpoints, and the slices that mirror them."""

from lab.clients.slices import MANAGER_LABEL, SERVICE_LABEL, SLICES, addresses_in

OURS = "endpointslice-mirror.clustermesh-sync.dev"
BUILT_IN = "endpointslicemirroring-controller.k8s.io"
SQL = {"name": "sql", "port": 5432}


def subset(ready=(), not_ready=(), ports=(SQL,)):
    def listed(addresses):
        return [{"ip": each} if isinstance(each, str) else each for each in addresses]

    return {"addresses": listed(ready), "notReadyAddresses": listed(not_ready), "ports": [*ports]}


def endpoints(namespace, name, *subsets, **metadata):
    return {
        "apiVersion": "v1",
        "kind": "Endpoints",
        "metadata": {"namespace": namespace, "name": name, **metadata},
        "subsets": list(subsets),
    }


def service(namespace, name):
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"clusterIP": "None", "ports": [SQL]},
    }


async def mirrored(namespace, name="", manager=OURS):
    selector = f"{MANAGER_LABEL}={manager}" + (f",{SERVICE_LABEL}={name}" if name else "")
    return await namespace.api.items(*SLICES, namespace.name, selector)


async def addresses(namespace, name="", manager=OURS):
    return addresses_in(await mirrored(namespace, name, manager))
