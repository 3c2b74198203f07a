"""A Service's settings for Consul, from the annotations that consul-k8s's catalog sync reads."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from clustermesh.formats.validate import escaped, is_dns_label
from daemon.features.consul.entries import IDENTIFYING_META, MOST_META_PAIRS
from daemon.local.annotations import MANAGED
from daemon.runtime.findings import Finding, warning
from kube.mcs import IMPORT_NAME_LABEL, import_of
from kube.types import ObjectMeta, Service

SYNC = "consul.hashicorp.com/service-sync"
NAME = "consul.hashicorp.com/service-name"
PORT = "consul.hashicorp.com/service-port"
TAGS = "consul.hashicorp.com/service-tags"
WEIGHT = "consul.hashicorp.com/service-weight"
META = "consul.hashicorp.com/service-meta-"

_TRUE, _FALSE = ("", "true", "t", "1"), ("false", "f", "0")
_GO_FALSE = ("false", "False", "FALSE", "f", "F", "0")
_TAG_SEPARATOR = re.compile(r"(?<!\\),")
_META_KEY = re.compile(r"(?!consul-)[-\w]{1,128}", re.ASCII)
_LONGEST_META_VALUE = 512
_MOST_CUSTOM_META = MOST_META_PAIRS - len(IDENTIFYING_META) - len(("zone", "protocol"))


class ConsulSettings(NamedTuple):
    """How one Service is registered. `port` is a number, a port's name, or empty."""

    name: str
    port: int | str
    tags: tuple[str, ...]
    problems: tuple[Finding, ...]
    weight: int = 1
    meta: tuple[tuple[str, str], ...] = ()


def opts_out(service: Service) -> bool:
    return service.metadata.annotations.get(SYNC, "").strip().lower() in _FALSE


def sync_problems(service: Service) -> tuple[Finding, ...]:
    """Problems with the service-sync annotation, which also apply to a Service that opts out."""
    text = service.metadata.annotations.get(SYNC, "")
    if text.strip().lower() not in _TRUE + _FALSE:
        return (ignored(SYNC, text, "Use true or false."),)
    return (_read_as(SYNC, text, "false"),) if opts_out(service) and text not in _GO_FALSE else ()


def settings_of(service: Service) -> ConsulSettings:
    annotations = service.metadata.annotations
    if import_of(service) and MANAGED not in annotations:
        annotations = {}  # Cilium copies all of them from an export, which may be any peer's
    problems = list(sync_problems(service))
    name = _name(service.metadata, annotations.get(NAME, "").strip(), problems)
    port = _port(annotations.get(PORT, ""), problems)
    weight = _weight(annotations.get(WEIGHT, ""), problems)
    meta = _meta(annotations, problems)
    parts = _TAG_SEPARATOR.split(annotations.get(TAGS, ""))
    tags = filter(None, (part.replace("\\,", ",").strip() for part in parts))
    return ConsulSettings(name, port, tuple(tags), tuple(problems), weight, meta)


def _name(service: ObjectMeta, text: str, problems: list[Finding]) -> str:
    # Consul's service names ignore case, and `consul` is reserved for its own servers.
    name = text.lower()
    if name and (not is_dns_label(name) or name == "consul"):
        fix = "Use 1 to 63 letters, digits and dashes, other than `consul`."
        problems.append(ignored(NAME, name, fix))
        name = ""
    elif name != text:
        problems.append(_read_as(NAME, text, name))
    # A derived Service's name is a hash, so ours use the import's name. Cilium's keep the hash.
    imported = service.labels.get(IMPORT_NAME_LABEL) if MANAGED in service.annotations else None
    name = name or f"{imported or service.name}-{service.namespace}"
    if not is_dns_label(name):
        detail = f"the name {name} is too long for Consul's DNS"
        problems.append(
            warning("consul", "ConsulNameTooLong", detail, f"Set a shorter one in {NAME}.")
        )
    return name


def _port(text: str, problems: list[Finding]) -> int | str:
    # Like consul-k8s, accept any of Go's integer literals. Here a leading zero is not octal.
    bare = text.strip()
    zero_padded = bare.startswith("0") and bare.isdecimal()
    port = _number(bare, 10 if zero_padded else 0) or bare
    if port and (bare != text or (zero_padded and isinstance(port, int))):
        problems.append(_read_as(PORT, text, str(port)))
    return port


def _weight(text: str, problems: list[Finding]) -> int:
    weight = _number(text, 10) if text.removeprefix("+").isdecimal() else None
    if text and not weight:
        problems.append(ignored(WEIGHT, text, "Use a number from 1 to 65535."))
    return weight or 1


def _number(text: str, base: int) -> int | None:
    """Parses a port or a weight. None unless it is from 1 to 65535."""
    try:
        number = int(text, base)
    except ValueError:
        return None
    return number if text.isascii() and 0 < number < 65536 else None


def _meta(annotations: Mapping[str, str], problems: list[Finding]) -> tuple[tuple[str, str], ...]:
    """The custom meta pairs, without any that would make Consul refuse the registration."""
    pairs: list[tuple[str, str]] = []
    for annotation in sorted(each for each in annotations if each.startswith(META)):
        key, value = annotation.removeprefix(META), annotations[annotation]
        if not _META_KEY.fullmatch(key):
            fix = "Use a key of letters, digits, `-` and `_` that does not start with `consul-`."
        elif key in IDENTIFYING_META:
            fix = "Use another key: this one says where an instance comes from."
        elif len(value.encode()) > _LONGEST_META_VALUE:
            fix = f"Use a value of at most {_LONGEST_META_VALUE} bytes."
        elif len(pairs) == _MOST_CUSTOM_META:
            fix = f"Use at most {_MOST_CUSTOM_META} meta annotations."
        else:
            pairs.append((key, value))
            continue
        problems.append(ignored(annotation, value, fix))
    return tuple(pairs)


def ignored(annotation: str, value: str, fix: str) -> Finding:
    """The finding for an annotation whose value is invalid."""
    detail = f"the annotation {annotation}='{escaped(value)}' is ignored"
    return warning("consul", "InvalidConsulAnnotation", detail, fix)


def _read_as(annotation: str, value: str, meaning: str) -> Finding:
    """The finding for an annotation that we read differently from consul-k8s."""
    value, meaning = escaped(value), escaped(meaning)
    detail = f"the annotation {annotation}='{value}' is read as '{meaning}', unlike in consul-k8s"
    return warning("consul", "AmbiguousConsulAnnotation", detail, f"Write it as '{meaning}'.")
