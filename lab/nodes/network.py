"""The network between the nodes: a bridge in a namespace of its own, with no route out."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from lab.clusters.demo import Cluster
from lab.host.process import Process, output_of
from lab.nodes.machine import Programs
from lab.nodes.node import Node
from lab.servers import commands

_SWITCH = "ip link add mesh up type bridge; echo ready; exec sleep infinity"


def node_address(cluster: Cluster) -> str:
    return f"10.0.0.{cluster.id}"


def pod_range(cluster: Cluster) -> str:
    return f"10.{cluster.id}.0.0/24"


@asynccontextmanager
async def running_switch(directory: Path, programs: Programs) -> AsyncIterator[Process]:
    argv = ["unshare", "--net", "sh", "-ec", _SWITCH]
    async with Process("the switch", argv, directory / "switch.log", programs.env) as switch:
        await switch.until(lambda: "ready" in switch.output(), "it had a bridge")
        yield switch


async def connect(switch: Process, node: Node, cluster: Cluster, peers: Iterable[Cluster]) -> None:
    """Connects the node to the bridge, and adds a route to the Pods of each peer."""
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
        *(f"route add {pod_range(peer)} via {node_address(peer)}" for peer in peers),
    ]
    await node.run("ip", "-batch", "-", stdin="\n".join(routes))


async def refuse(node: Node, port: int, readers: dict[Cluster, bool]) -> None:
    """Blocks a port of the node for the Pods of `readers`, and replaces the earlier rules.

    A reader's value is True to drop its packets, and False to reset its connections.
    """
    rules = [
        f"ip saddr {pod_range(reader)} tcp dport {port} "
        + ("drop" if silently else "reject with tcp reset")
        for reader, silently in readers.items()
    ]
    chain = "\n".join(["type filter hook input priority 0;", *rules])
    table = f"table ip lab\ndelete table ip lab\ntable ip lab {{\nchain cut {{\n{chain}\n}}\n}}\n"
    await node.run("nft", "--file", "-", stdin=table)
