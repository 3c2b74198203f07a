"""Cilium's keys and records in etcd: where they are, and how they are decoded and validated."""
