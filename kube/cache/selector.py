"""Matches labels against a label selector, as the apiserver does."""

import re
from collections.abc import Mapping

_REQUIREMENT = re.compile(r"(!?)([-\w./]+)(?:(!=|=| in | notin )(\([^)]*\)|[^,]*))?(?:,|$)")


def selects(selector: str, labels: Mapping[str, str]) -> bool:
    """Whether the labels meet each requirement, such as `a`, `!a`, `a!=b` or `a in (b,c)`."""
    for absent, key, operator, values in _REQUIREMENT.findall(selector):
        found = labels.get(key) in values.strip("()").split(",") if operator else key in labels
        if found == bool(absent or operator in ("!=", " notin ")):
            return False
    return True
