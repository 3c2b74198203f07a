"""What Cilium's chart leaves in its namespace."""

from pathlib import Path

import yaml

DEPLOYMENT = Path(__file__).with_name("clustermesh-apiserver.yaml")


def apiserver_objects():
    return list(yaml.safe_load_all(DEPLOYMENT.read_text()))


def config(cluster, *, own_sync=False):
    data = {"cluster-name": cluster, "clustermesh-enable-endpoint-sync": str(own_sync).lower()}
    metadata = {"name": "cilium-config"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def secret(name, files):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": files}


def peer_file(host, stem):
    """`stem` is `common` for a direct connection, and `local` for one to KVStoreMesh."""
    path = f"/var/lib/cilium/clustermesh/{stem}-etcd-client"
    return (
        f"endpoints:\n- https://{host}:2379\n"
        f"trusted-ca-file: {path}-ca.crt\nkey-file: {path}.key\ncert-file: {path}.crt\n"
    )
