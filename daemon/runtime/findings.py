"""`Finding`: the result of a check, as explain, doctor, status objects and Events report it."""

from collections.abc import Collection, Iterable
from enum import IntEnum
from itertools import islice

import msgspec

RUN_DOCTOR = "\n  clustermesh-sync doctor"
INSTALL_CRDS = "\n  clustermesh-sync crds | kubectl apply --server-side --force-conflicts -f -"
# This cluster, for a command that must have a --context. The printing side puts in the user's.
CURRENT_CONTEXT = '"$(kubectl config current-context)"'


class Severity(IntEnum):
    OK = 1
    NOTE = 2  # worth knowing, but nothing is wrong
    WARNING = 3  # endpoints may not work as intended
    ERROR = 4  # endpoints are missing or outdated


class Finding(msgspec.Struct, frozen=True):
    """The result of one check. `subject` is what was checked; `reason` is a CamelCase code.

    A line of `fix` that starts with two spaces is a command to run, and has no placeholder. One for
    another cluster has `--context` and that cluster's name: see `daemon.cli.fixes`. No text
    includes the current time, so equal states give equal findings.
    """

    subject: str
    severity: Severity
    reason: str
    message: str
    fix: str = ""
    cluster: str = ""  # the remote cluster that it is about, if any

    @property
    def is_problem(self) -> bool:
        return self.severity >= Severity.WARNING


def ok(subject: str, message: str, reason: str = "") -> Finding:
    return Finding(subject, Severity.OK, reason, message)


def note(subject: str, reason: str, message: str, fix: str = "") -> Finding:
    return Finding(subject, Severity.NOTE, reason, message, fix)


def warning(subject: str, reason: str, message: str, fix: str = "") -> Finding:
    return Finding(subject, Severity.WARNING, reason, message, fix)


def failure(subject: str, reason: str, message: str, fix: str = "") -> Finding:
    return Finding(subject, Severity.ERROR, reason, message, fix)


def about(cluster: str, finding: Finding) -> Finding:
    """Returns the finding, marked as being about that remote cluster."""
    return msgspec.structs.replace(finding, cluster=cluster)


def worst(findings: Iterable[Finding]) -> Finding | None:
    """The first error, or else the first warning."""
    problems = (finding for finding in findings if finding.is_problem)
    return max(problems, key=lambda finding: finding.severity, default=None)


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 slice" or "2 addresses"."""
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def some(items: Collection[str], limit: int = 3) -> str:
    """The first few items as text, such as "a, b, c and 2 more"."""
    rest = len(items) - limit
    return ", ".join(islice(items, limit)) + (f" and {rest} more" if rest > 0 else "")


def safe(text: str) -> str:
    """Escapes the characters that are not printable, such as controls and direction marks."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
