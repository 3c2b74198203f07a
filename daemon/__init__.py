"""The clustermesh-sync program, which joins `clustermesh` to `kube`."""
