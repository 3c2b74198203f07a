"""Reads each peer's etcd into a view of that peer. Start at `mesh.py`."""
