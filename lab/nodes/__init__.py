"""Clusters with a real node each, in which Pods run and packets flow. `mesh.py` is the way in."""
