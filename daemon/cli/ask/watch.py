"""The `watch` command."""

import signal
from collections.abc import AsyncIterable
from contextlib import suppress
from datetime import UTC

import grpc

from daemon.cli.ask.names import import_of, title_of
from daemon.cli.ask.session import ask_one, mention_role
from daemon.cli.options.ask import FilterOptions
from daemon.cli.output import Format, Painted, print_data, print_line
from daemon.debug.client import Stub
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.no_answer import NoAnswerError
from daemon.fleet.data import as_data
from daemon.imports.reasons.names import without_hash
from daemon.runtime.findings import counted

_MOST_ADDRESSES = 4


def show(options: FilterOptions) -> None:
    request = pb.WatchRequest(filter=pb.Filter(**options.selected()))

    async def follow(stub: Stub) -> None:
        # A stream has no deadline, so only this call can find a daemon that hangs.
        await stub.ListClusters(pb.ListClustersRequest(), timeout=options.call_timeout)
        try:
            await _print_stream(stub.Watch(request), options.output)
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                message = "the daemon has stopped, or the connection to it was lost"
                raise NoAnswerError(message) from error
            raise

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        ask_one(options, follow)


async def _print_stream(responses: AsyncIterable[pb.WatchResponse], form: Format) -> None:
    role = None
    async for response in responses:
        if response.replica.role != role:
            mention_role(response.replica)
        if role is None and form is Format.TABLE:
            _print_row("TIME (UTC)", "EVENT", "CLUSTER", "SERVICE", "DETAIL")
        role = response.replica.role
        for event in response.events:
            if form is Format.TABLE:
                _print_event(event)
            else:
                print_data(as_data(event), form, streaming=True)


def _print_event(event: pb.Event) -> None:
    if event.HasField("record"):
        kind, detail = _record(event.record)
    elif event.HasField("write"):
        kind, detail = _write(event.write)
    else:
        state, problem = event.cluster_state.state, event.cluster_state.problem
        kind = Painted("cluster", "green" if state == "ready" else "yellow")
        detail = f"{state}: {problem.reason}: {problem.detail}" if problem.reason else state
    time = event.time.ToDatetime(UTC).strftime("%H:%M:%S.%f")[:-3]
    service = title_of(event) if event.name else "-"
    _print_row(time, kind, event.cluster, service, without_hash(detail, import_of(event)))


def _print_row(*cells: str) -> None:
    padding = (
        " " * max(2, width - len(c)) for c, width in zip(cells, (15, 11, 12, 24, 0), strict=True)
    )
    print_line(*(part for pair in zip(cells, padding, strict=True) for part in pair))


def _record(record: pb.RecordEvent) -> tuple[str, str]:
    if record.rejection:
        return Painted("rejected", "red"), record.rejection
    now = counted(record.backends, "backend") if record.shared else "not shared"
    changes = _address_changes(
        {"+": [*record.added], "-": [*record.removed], "~": [*record.changed]}
    )
    return "remote", f"{changes}({'deleted' if record.deleted else now})"


def _write(write: pb.WriteEvent) -> tuple[str, str]:
    if write.error:
        return Painted("failed", "red"), write.error
    counts = {
        "created": write.created_slices,
        "updated": write.updated_slices,
        "deleted": write.deleted_slices,
    }
    facts = [f"{counted(count, 'slice')} {verb}" for verb, count in counts.items() if count]
    if write.HasField("delay_seconds"):
        facts.append(f"after {write.delay_seconds * 1000:.0f} ms")
    changes = _address_changes({"+": [*write.added], "-": [*write.removed]})
    return Painted("wrote", "cyan"), f"{changes}({', '.join(facts)})"


def _address_changes(groups: dict[str, list[str]]) -> str:
    words = []
    for sign, addresses in groups.items():
        few = len(addresses) <= _MOST_ADDRESSES
        words += (
            [sign + each for each in addresses] if few else [f"{sign}{len(addresses)} addresses"]
        )
    return "".join(f"{word} " for word in words)
