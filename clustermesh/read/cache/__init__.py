"""Tells a deleted record from an expired one, for peers that are read through KVStoreMesh.

KVStoreMesh copies each peer's etcd (the source) into a local etcd (the cache). A record that
expires at the source is deleted from the cache like any other. Start at `check.py`.
"""
