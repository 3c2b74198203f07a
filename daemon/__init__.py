"""The clustermesh-sync program: reads peers with `clustermesh`, and writes objects with `kube`."""
