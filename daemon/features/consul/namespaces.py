"""Parses --consul-allow-namespaces and --consul-deny-namespaces."""


def split_namespaces(text: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, text.split(","))))
