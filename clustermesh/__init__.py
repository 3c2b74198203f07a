"""Reads and writes Cilium's etcd, and keeps a view of each peer."""
