"""Caches of the apiserver's objects."""
