"""Talks to the apiserver, and plans slices."""
