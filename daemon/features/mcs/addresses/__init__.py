"""ClusterSet IPs: how an import gets its address, and how it keeps it."""
