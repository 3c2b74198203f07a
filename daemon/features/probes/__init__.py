"""Probes each peer's Pod network, and gives the verdict that steering acts on."""
