"""The lists of namespaces that Consul's flags take."""


def split_namespaces(text: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, text.split(","))))
