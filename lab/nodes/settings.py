"""The configuration of containerd, the kubelet, the scheduler and kube-proxy on a node."""

import json
from pathlib import Path

from lab.clients import objects
from lab.clusters.demo import Cluster
from lab.host import tools
from lab.host.process import Process
from lab.nodes.images import BUSYBOX
from lab.nodes.network import node_address, pod_range
from lab.nodes.node import Node
from lab.pki import Identity

# In the node's own /run.
CONTAINERD_SOCKET = "/run/containerd/containerd.sock"


def containerd(node: Node, cluster: Cluster) -> Process:
    routes = [{"dst": "0.0.0.0/0"}]
    addresses = {"type": "host-local", "subnet": pod_range(cluster), "routes": routes}
    # Unlike a bridge, routed links show every packet to kube-proxy's rules without br_netfilter.
    pods = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
    networks = node.directory / "cni"
    networks.mkdir()
    (networks / "pods.conflist").write_text(json.dumps(pods))
    config = node.directory / "containerd.toml"
    config.write_text(f"""\
version = 2
# These write outside the node, or load kernel modules.
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX}"
restrict_oom_score_adj = true
disable_apparmor = true
cni.bin_dir = {json.dumps(str(node.programs.root / "usr/lib/cni"), ensure_ascii=False)}
cni.conf_dir = {json.dumps(str(networks), ensure_ascii=False)}
""")
    return node.process(node.programs.path("containerd"), f"--config={config}")


async def kubelet(node: Node, cluster: Cluster, kubeconfig: Path, admin: Identity) -> Process:
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "authentication": {"x509": {"clientCAFile": str(admin.ca)}},
        "clusterDomain": "cluster.local",
        "clusterDNS": [node_address(cluster)],
        "resolvConf": "",
        "cgroupDriver": "cgroupfs",
        "failSwapOn": False,
        # Do not change the machine's kernel settings.
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        # Turn eviction and image collection off, since the node cannot pull an image again.
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
    }
    config = node.directory / "kubelet.json"
    config.write_text(json.dumps(settings, indent=2))
    return node.process(
        await tools.program("kubelet"),
        f"--config={config}",
        f"--kubeconfig={kubeconfig}",
        f"--node-ip={node_address(cluster)}",
        f"--node-labels={objects.ZONE}={cluster.name}-a",
    )


async def kube_proxy(node: Node, cluster: Cluster, kubeconfig: Path, mode: str) -> Process:
    return node.process(
        await tools.program("kube-proxy"),
        f"--kubeconfig={kubeconfig}",
        f"--proxy-mode={mode}",
        f"--cluster-cidr={pod_range(cluster)}",
        # Do not change the machine's kernel settings.
        "--conntrack-max-per-core=0",
        "--oom-score-adj=0",
    )


async def scheduler(node: Node, kubeconfig: Path) -> Process:
    flags = (f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0")
    return node.process(await tools.program("kube-scheduler"), *flags)
