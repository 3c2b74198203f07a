"""Seeded Services, Pods and Nodes, and the stand-in Pods that say the same to our reconciler."""

from itertools import count

from kube.reconciler import Node, Pod
from kube.types import Conditions, EndpointPort
from lab.clients import objects

ZONES = {"node-a1": "a", "node-a2": "a", "node-b": "b", "node-bare": ""}
NODES = {name: Node(name, zone or None) for name, zone in ZONES.items()}
PORT_LISTS = [
    [{"port": 80, "targetPort": 8080}],
    [{"name": "web", "port": 80, "targetPort": "web", "appProtocol": "kubernetes.io/h2c"}],
    [
        {"name": "web", "port": 80, "targetPort": "web"},
        {"name": "dns", "port": 53, "protocol": "UDP", "targetPort": 5353},
    ],
    [],
]
FAMILIES = [["IPv4"], ["IPv6"], ["IPv4", "IPv6"], ["IPv6", "IPv4"]]

_numbers = count(1)


def settings(random, headless):
    """The part of a Service's spec that may change."""
    return {
        "ports": random.choice(PORT_LISTS if headless else PORT_LISTS[:-1]),
        "publishNotReadyAddresses": random.random() < 0.3,
        "trafficDistribution": random.choice([None, "PreferClose", "PreferSameZone"]),
    }


def service(random, namespace, name):
    headless = random.random() < 0.5
    return objects.global_service(
        namespace,
        name,
        headless=headless,
        families=random.choice(FAMILIES),
        labels={"team": random.choice("xy")},
        selector={"app": name},
        **settings(random, headless),
    )


def pod(random, namespace, app):
    number = next(_numbers)
    ipv4, ipv6 = f"10.1.{number // 250}.{number % 250 + 1}", f"fd00:1::{number:x}"
    named = random.choice([[], *[[{"name": "web", "containerPort": n}] for n in (81, 81, 82)]])
    made = objects.pod(
        namespace,
        f"{app}-{number}",
        random.choice([[ipv4, ipv6]] * 4 + [[ipv4], [ipv6]]),
        labels={"app": app},
        node=random.choice(list(ZONES)),
        ready=random.random() < 0.7,
        containers=[{"name": "app", "image": "none", "ports": named}],
        hostname=f"host-{number}",
        subdomain=random.choice([app, "other"]),
    )
    # With no kubelet to end it, this leaves a deleted Pod terminating.
    made["metadata"]["finalizers"] = ["example.com/held"]
    return made


def stand_ins(service, pods):
    """Resolves what a remote cluster would have: ports, conditions and the hostname."""
    name, spec = service["metadata"]["name"], service["spec"]
    for each in pods:
        if each["metadata"]["labels"]["app"] != name:
            continue
        serving = each["status"]["conditions"][0]["status"] == "True"
        terminating = "deletionTimestamp" in each["metadata"]
        ready = spec.get("publishNotReadyAddresses", False) or (serving and not terminating)
        hostname = each["spec"]["hostname"] if each["spec"]["subdomain"] == name else None
        conditions, ports = Conditions(ready, serving, terminating), tuple(_ports(spec, each))
        for address in each["status"]["podIPs"]:
            yield Pod(address["ip"], ports, conditions, each["spec"]["nodeName"], hostname)


def _ports(spec, pod):
    named = {p["name"]: p["containerPort"] for p in pod["spec"]["containers"][0].get("ports", ())}
    for port in spec.get("ports", ()):
        number = named.get(port["targetPort"], port["targetPort"])
        if isinstance(number, int):
            yield EndpointPort(
                port.get("name", ""), number, port["protocol"], port.get("appProtocol")
            )
