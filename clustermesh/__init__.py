"""Cilium's side: record formats, the config directory, etcd, and the view of each cluster."""
