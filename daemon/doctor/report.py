"""Runs all the checks, and prints what they found."""

import asyncio
from collections import Counter

import msgspec

from clustermesh.config_dir import ConfigDir
from daemon.cli.doctor import DoctorOptions
from daemon.commands import output
from daemon.commands.output import Format, Painted
from daemon.doctor.findings import Finding, Result, passed
from daemon.doctor.local import check_local
from daemon.doctor.peers import check_peers
from daemon.explain.steps import counted

_COLOURS = {Result.OK: "green", Result.WARNING: "yellow", Result.FAILED: "red"}
_RESULT_WIDTH = 9
_CHECK_WIDTH = 16


class _Report(msgspec.Struct):
    healthy: bool
    local: list[Finding]
    peers: dict[str, list[Finding]]


def examine_and_print(options: DoctorOptions) -> int:
    """The exit status."""
    report = asyncio.run(_examine(options))
    if options.output is Format.TABLE:
        _print(report)
    else:
        output.print_data(msgspec.json.decode(msgspec.json.encode(report)), options.output)
    return 0 if report.healthy else output.WRONG


async def _examine(options: DoctorOptions) -> _Report:
    directory = ConfigDir(options.clustermesh_config, options.cluster_name or "")
    local, (files, peers) = await asyncio.gather(
        check_local(options),
        check_peers(directory, options.timeout, options.clustermesh_heartbeat_timeout),
    )
    return _Report(all(map(passed, (local, files, *peers.values()))), local + files, peers)


def _print(report: _Report) -> None:
    sections = {"This cluster": report.local} | {f"Peer {n}": f for n, f in report.peers.items()}
    for title, findings in sections.items():
        output.print_line(title)
        for finding in findings:
            result = Painted(finding.result.ljust(_RESULT_WIDTH), _COLOURS[finding.result])
            text = f"{finding.cause}: {finding.detail}" if finding.cause else finding.detail
            output.print_wrapped(["  ", result, finding.check.ljust(_CHECK_WIDTH)], text)
            output.print_fix(finding.fix, 2 + _RESULT_WIDTH + _CHECK_WIDTH)
        output.print_line()
    counts = Counter(finding.result for findings in sections.values() for finding in findings)
    output.print_line(
        f"{counts[Result.OK]} ok, {counted(counts[Result.WARNING], 'warning')}, "
        f"{counts[Result.FAILED]} failed"
    )
