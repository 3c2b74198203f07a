"""What a Service's annotations ask of Consul. They are the ones that consul-k8s reads."""

from typing import NamedTuple

from clustermesh.validate import escaped, is_dns_label
from kube.types import Service

SYNC = "consul.hashicorp.com/service-sync"
NAME = "consul.hashicorp.com/service-name"
PORT = "consul.hashicorp.com/service-port"
TAGS = "consul.hashicorp.com/service-tags"

_TRUE, _FALSE = ("", "true", "t", "1"), ("false", "f", "0")


class Problem(NamedTuple):
    """`reason` is that of its Event."""

    reason: str
    detail: str
    fix: str


class Wishes(NamedTuple):
    """`port` is a number, a port's name, or empty. An annotation with a problem is ignored."""

    name: str
    port: int | str
    tags: tuple[str, ...]
    problems: tuple[Problem, ...]


def opts_out(service: Service) -> bool:
    return service.metadata.annotations.get(SYNC, "").strip().lower() in _FALSE


def wishes_of(service: Service) -> Wishes:
    meta = service.metadata
    problems = []
    if (sync := meta.annotations.get(SYNC, "")).strip().lower() not in _TRUE + _FALSE:
        problems.append(ignored(SYNC, sync, "Use true or false."))
    # Consul's names ignore case, and `consul` is that of its servers.
    name = meta.annotations.get(NAME, "").strip().lower()
    if name and (not is_dns_label(name) or name == "consul"):
        fix = "Use 1 to 63 letters, digits and dashes, other than `consul`."
        problems.append(ignored(NAME, name, fix))
        name = ""
    name = name or f"{meta.name}-{meta.namespace}"
    if not is_dns_label(name):
        detail = f"the name {name} is too long for Consul's DNS"
        problems.append(Problem("ConsulNameTooLong", detail, f"Set a shorter one in {NAME}."))

    text = meta.annotations.get(PORT, "").strip()
    is_number = text.isascii() and text.isdecimal() and len(text) <= 5 and 0 < int(text) < 65536
    tags = filter(None, map(str.strip, meta.annotations.get(TAGS, "").split(",")))
    return Wishes(name, int(text) if is_number else text, tuple(tags), tuple(problems))


def ignored(annotation: str, value: str, fix: str) -> Problem:
    detail = f"the annotation {annotation}='{escaped(value)}' is ignored"
    return Problem("InvalidConsulAnnotation", detail, fix)
