"""Prints what doctor has found: every check of one cluster, or the problems of several."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from daemon.cli import output
from daemon.cli.fixes import Access, pasteable
from daemon.cli.output import Format, Painted
from daemon.diagnostics.doctor.examination import Examination
from daemon.diagnostics.doctor.steps import Fault
from daemon.runtime.findings import Finding, Severity, counted

_RESULTS = {Severity.WARNING: "warning", Severity.ERROR: "failed"}
_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}
_RESULT_WIDTH = 9
_CHECK_WIDTH = 16
_AS_WRITTEN = Access()


class Row(msgspec.Struct, frozen=True, omit_defaults=True):
    """One finding as doctor prints it. The field names are the keys of its JSON output."""

    check: str
    result: str
    detail: str
    cause: str = ""
    fix: str = ""


class Report(msgspec.Struct, omit_defaults=True):
    healthy: bool
    local: list[Row]
    peers: dict[str, list[Row]]
    etcd: list[Row] = []  # the checks of the exporter's etcd


class ContextReport(NamedTuple):
    context: str
    cluster: str
    report: Report


def report_of(found: Examination, access: Access) -> Report:
    peers = {name: rows(findings, access) for name, findings in found.peers.items()}
    local = rows(found.local + found.peer_list, access)
    return Report(found.healthy, local, peers, rows(found.etcd, access))


def rows(findings: list[Finding], access: Access = _AS_WRITTEN) -> list[Row]:
    return [
        Row(
            each.subject,
            _RESULTS.get(each.severity, "ok"),
            each.message,
            each.reason,
            pasteable(_sentence(each.fix), access),
        )
        for each in findings
    ]


def _sentence(fix: str) -> str:
    """Capitalises a fix, and adds a full stop unless it ends in commands to run."""
    return fix and fix[0].upper() + fix[1:] + ("" if "\n" in fix or fix.endswith(".") else ".")


def print_one(report: Report, form: Format) -> None:
    if form is not Format.TABLE:
        output.print_data(msgspec.json.decode(msgspec.json.encode(report)), form)
        return
    for title, section in _sections(report):
        _print_section(title, section)
        output.print_line()
    counts = _counts(report)
    warnings = counted(counts["warning"], "warning")
    output.print_line(f"{counts['ok']} ok, {warnings}, {counts['failed']} failed")


def print_several(reports: Sequence[ContextReport], form: Format) -> None:
    if form is not Format.TABLE:
        contexts = [
            {
                "context": context,
                "cluster": cluster,
                "healthy": report.healthy,
                "error": _silence(report),
                "report": report,
            }
            for context, cluster, report in reports
        ]
        output.print_data(msgspec.json.decode(msgspec.json.encode({"contexts": contexts})), form)
        return
    headers = "CONTEXT", "CLUSTER", "RESULT", "OK", "WARNINGS", "FAILED"
    output.print_table(headers, map(_summary, reports))
    for context, _, report in reports:
        for title, section in _sections(report):
            if problems := [row for row in section if row.result != "ok"]:
                output.print_line()
                _print_section(f"{context}: {title}", problems)


def _summary(each: ContextReport) -> tuple[object, ...]:
    counts = _counts(each.report)
    worst = next((result for result in ("failed", "warning") if counts[result]), "ok")
    result = Painted("no answer" if _silence(each.report) else worst, _COLOURS[worst])
    numbers = (counts[result] for result in ("ok", "warning", "failed"))
    return each.context, each.cluster or "?", result, *numbers


def _silence(report: Report) -> str:
    """Why the cluster gave no answer. It is empty if one came."""
    causes = Fault.NO_APISERVER, Fault.BAD_CREDENTIALS, Fault.NO_DAEMON
    return next((row.detail for row in report.local if row.cause in causes), "")


def _sections(report: Report) -> Iterator[tuple[str, list[Row]]]:
    yield "This cluster", report.local
    yield from ((f"Peer {name}", section) for name, section in report.peers.items())
    if report.etcd:
        yield "The exporter's etcd", report.etcd


def _counts(report: Report) -> Counter[str]:
    return Counter(row.result for _, section in _sections(report) for row in section)


def _print_section(title: str, section: list[Row]) -> None:
    output.print_line(title)
    for row in section:
        result = Painted(row.result.ljust(_RESULT_WIDTH), _COLOURS[row.result])
        text = f"{row.cause}: {row.detail}" if row.cause else row.detail
        output.print_wrapped(["  ", result, f"{row.check} ".ljust(_CHECK_WIDTH)], text)
        output.print_fix(row.fix, 2 + _RESULT_WIDTH + _CHECK_WIDTH)
