"""Peer policies, local endpoints, and what readers of the slices make of a Service."""

from types import SimpleNamespace

from daemon.local.annotations import OUR_SLICES
from lab.clients.slices import SERVICE_LABEL, SLICES
from tests.support.clients import account_with, conditions, events
from tests.support.waits import eventually

POLICIES = "/apis/clustermesh-sync.dev/v1alpha1/peerpolicies"
FAILOVER = "clustermesh-sync.dev/failover"
MIN_READY = "clustermesh-sync.dev/failover-min-ready"
QUALIFY = "clustermesh-sync.dev/qualify-hostnames"
SHARE = "clustermesh-sync.dev/share"

LOCAL, EAST, WEST = "10.9.0.1", "10.1.0.1", "10.2.0.1"

_CONDITIONS = {"ready": True, "serving": True, "terminating": False}
_STATES = {(True, True, False): "ready", (False, True, True): "reserve"}


async def start_mesh(scene, plane, *flags):
    """Peers east and west, the second behind a relay, and a daemon with the least rights."""
    east, west = await scene.peer("east"), await scene.peer("west", relay=True)
    _, kubeconfig = await account_with(plane, ["sync", "status", "events", "steering"])
    daemon = await scene.daemon(*flags, kubeconfig=kubeconfig)
    return SimpleNamespace(east=east, west=west, daemon=daemon)


async def set_policy(api, cluster, **spec):
    """Replaces the peer's whole spec."""
    head = {"apiVersion": "clustermesh-sync.dev/v1alpha1", "kind": "PeerPolicy"}
    body = head | {"metadata": {"name": cluster}, "spec": spec}
    path = f"{POLICIES}/{cluster}?fieldManager=test&force=true"
    return await api.request("PATCH", path, body, "application/apply-patch+yaml")


async def in_force(api, cluster, *, timeout=60, **expected):
    """Waits until the policy is in force and its status has those fields. Returns the status."""
    __tracebackhide__ = True

    async def probe():
        policy = await api.request("GET", f"{POLICIES}/{cluster}")
        status = policy.get("status", {})
        assert status.get("observedGeneration") == policy["metadata"]["generation"], status
        assert conditions(status)["InForce"] == ("True", "Applied")
        assert {key: status.get(key) for key in expected} == expected
        return status

    return await eventually(probe, timeout=timeout)


async def run_locally(namespace, service, *addresses, hostname=None):
    """Gives the Service these ready endpoints of this cluster's own."""
    metadata = {"namespace": namespace.name, "name": service, "labels": {SERVICE_LABEL: service}}
    endpoints = [{"addresses": [address], "hostname": hostname} for address in addresses]
    head = dict(zip(("apiVersion", "kind"), SLICES, strict=True))
    body = {"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints}
    await namespace.api.apply(head | body)


def states_in(slices):
    """Each address, as "ready", "reserve", "stopped" (a reserve, not serving) or "unready"."""
    return {e["addresses"][0]: _state(e) for each in slices for e in each.get("endpoints") or ()}


def _state(endpoint):
    found = tuple(endpoint["conditions"].get(key, default) for key, default in _CONDITIONS.items())
    steered = endpoint.get("targetRef", {}).get("kind") == "RemoteEndpoint"
    return _STATES.get(found, "stopped" if steered and found == (False, False, True) else "unready")


async def states(namespace, service):
    """The states in the slices that the daemon writes for the Service."""
    selector = f"{SERVICE_LABEL}={service},{OUR_SLICES}"
    return states_in(await namespace.api.items(*SLICES, namespace.name, selector))


async def becomes(namespace, service, expected):
    __tracebackhide__ = True
    await eventually(lambda: states(namespace, service), expected)


def ready_history(watcher, service):
    """The ready addresses after each write of the Service's imported slices."""
    slices, history = {}, []
    for event in watcher.events:
        if event.service == service:
            slices[event.slice["metadata"]["name"]] = {} if event.type == "DELETED" else event.slice
            history.append(
                {a for a, state in states_in(slices.values()).items() if state == "ready"}
            )
    return history


async def event_about(namespace, reason, saying=""):
    """Waits for an Event with that reason, and with `saying` in its message."""

    async def find():
        found = (each for each in await events(namespace) if each["reason"] == reason)
        return next((each for each in found if saying in each["message"]), None)

    return await eventually(find)


async def annotate(namespace, service, annotations):
    named = {"namespace": namespace.name, "name": service}
    target = {"apiVersion": "v1", "kind": "Service", "metadata": named}
    await namespace.api.patch(target, {"metadata": {"annotations": annotations}})
