"""Clusters with a real node each, in which Pods run and packets flow. Start at `mesh.py`."""
