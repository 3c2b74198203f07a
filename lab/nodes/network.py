"""The network between the nodes: a bridge in a namespace of its own, with no route out."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from lab.clusters.demo import Cluster
from lab.host.process import Process, output_of
from lab.nodes.machine import Programs
from lab.nodes.node import Node
from lab.servers import commands

# The port of the exporter's listener, in its Pods.
_LISTENER_PORT = 2379
# The ServiceCIDR that `join` adds. Any Service may get its address there, the DNS server's too.
_CLUSTERSET_RANGE = "198.18.0.0/15"
_SWITCH = "ip link add mesh up type bridge; echo ready; exec sleep infinity"


def node_address(cluster: Cluster) -> str:
    return f"10.0.0.{cluster.id}"


def pod_range(cluster: Cluster) -> str:
    return f"10.{cluster.id}.0.0/24"


def load_balancer_range(cluster: Cluster) -> str:
    return f"10.0.{cluster.id}.0/24"


@asynccontextmanager
async def running_switch(directory: Path, programs: Programs) -> AsyncIterator[Process]:
    argv = ["unshare", "--net", "sh", "-ec", _SWITCH]
    async with Process("the switch", argv, directory / "switch.log", programs.env) as switch:
        await switch.until(lambda: "ready" in switch.output(), "it had a bridge")
        yield switch


async def connect(switch: Process, node: Node, cluster: Cluster, peers: Iterable[Cluster]) -> None:
    """Connects the node to the bridge, and adds routes to each peer's Pods and load balancers."""
    cable = [
        f"link add port{cluster.id} type veth peer name eth0 netns {node.holder.pid}",
        f"link set port{cluster.id} master mesh up",
    ]
    at_switch = ["nsenter", f"--target={switch.pid}", "--net", "ip", "-batch", "-"]
    await output_of(*at_switch, stdin="\n".join(cable), env=switch.env)
    routes = [
        f"address add {node_address(cluster)}/24 dev eth0",
        "link set eth0 up",
        # The node's own programs need some route to a Service before kube-proxy's rules apply.
        f"route add {commands.SERVICE_RANGE} dev eth0",
        f"route add {_CLUSTERSET_RANGE} dev eth0",
        f"route add {load_balancer_range(cluster)} dev eth0",
        *(
            f"route add {addresses} via {node_address(peer)}"
            for peer in peers
            for addresses in (pod_range(peer), load_balancer_range(peer))
        ),
    ]
    await node.run("ip", "-batch", "-", stdin="\n".join(routes))


async def refuse(
    node: Node,
    cluster: Cluster,
    etcd_port: int,
    readers: Mapping[Cluster, bool],
    clients: Iterable[Cluster],
) -> None:
    """Sets what a cluster's node refuses from other clusters, replacing earlier rules.

    `readers` lose its etcd and its exporters' listener. A reader's value is True to drop its
    packets, and False to reset its connections. `clients` lose its Pods, silently.
    """
    # Each rule names a connection as it was opened, so it matches both directions.
    rules: dict[str, list[str]] = {"input": [], "forward": []}
    # What kube-proxy sends on from a load balancer or a node port.
    listener = f"meta l4proto tcp ct status dnat ct reply proto-src {_LISTENER_PORT}"
    for reader, silently in readers.items():
        source = f"ct original ip saddr {pod_range(reader)}"
        verdict = "drop" if silently else "reject with tcp reset"
        rules["input"].append(f"{source} tcp dport {etcd_port} {verdict}")
        rules["forward"].append(f"{source} {listener} {verdict}")
    # A connection to the listener is not opened to a Pod's address, so it passes these.
    rules["forward"] += [
        f"ct original ip saddr {source} ct original ip daddr {pod_range(cluster)} drop"
        for client in clients
        for source in (pod_range(client), node_address(client))
    ]
    lines = ["table ip lab", "delete table ip lab", "table ip lab {"]
    for hook, chain in rules.items():
        lines += [f"chain {hook} {{", f"type filter hook {hook} priority 0;", *chain, "}"]
    await node.run("nft", "--file", "-", stdin="\n".join([*lines, "}", ""]))
