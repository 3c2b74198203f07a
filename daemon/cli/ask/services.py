"""The `services` command."""

from collections.abc import Callable, Iterator
from typing import Any

import grpc

from daemon.cli.ask.names import import_of, kind_of, name_of, order_of
from daemon.cli.ask.session import ask_one, mention_role
from daemon.cli.options.ask import ServicesOptions
from daemon.cli.options.flags import fail
from daemon.cli.output import (
    WRONG,
    Format,
    Painted,
    print_aside,
    print_data,
    print_line,
    print_table,
)
from daemon.debug.client import Stub
from daemon.debug.v1 import debug_pb2 as pb
from daemon.fleet.data import as_data
from daemon.imports.reasons.names import shown_key
from daemon.runtime.findings import safe

_PAGE_SIZE = 5000


def show(options: ServicesOptions) -> int:
    selected, timeout = options.selected(), options.call_timeout
    if options.rejected:
        keys = pb.ListRejectedRecordsRequest(filter=pb.Filter(**selected), page_size=_PAGE_SIZE)
        answer = ask_one(options, lambda stub: _all_pages(stub.ListRejectedRecords, keys, timeout))
        _print(answer, options, _print_rejected)
    elif options.service:
        one = pb.GetServiceRequest(**selected)
        answer = ask_one(options, lambda stub: _get(stub, one, timeout))
        if isinstance(answer, str):
            fail(safe(answer), WRONG)
        _print(answer, options, _print_one)
    else:
        pairs = pb.ListServicesRequest(filter=pb.Filter(**selected), page_size=_PAGE_SIZE)
        answer = ask_one(options, lambda stub: _all_pages(stub.ListServices, pairs, timeout))
        _print(answer, options, _print_all)
    return 0


async def _all_pages(call: Callable[..., Any], request: Any, timeout: float | None) -> Any:
    whole = await call(request, timeout=timeout)
    while whole.next_page_token:
        request.page_token, whole.next_page_token = whole.next_page_token, ""
        whole.MergeFrom(await call(request, timeout=timeout))
    return whole


async def _get(
    stub: Stub, request: pb.GetServiceRequest, timeout: float | None
) -> pb.GetServiceResponse | str:
    """The service's records, or the daemon's message if it has none."""
    try:
        return await stub.GetService(request, timeout=timeout)
    except grpc.RpcError as error:
        if error.code() is grpc.StatusCode.NOT_FOUND:
            return error.details() or ""
        raise


def _print(answer: Any, options: ServicesOptions, as_table: Callable[[Any], None]) -> None:
    if options.output is Format.TABLE:
        mention_role(answer.replica)
        as_table(answer)
    else:
        print_data(as_data(answer), options.output)


def _print_all(answer: pb.ListServicesResponse) -> None:
    if not answer.services:
        print_aside("No remote services found. `clustermesh-sync status` shows what is connected.")
        return
    _print_with_kinds(
        ("NAMESPACE", "NAME", "CLUSTER", "READY", "DROPPED", "ENDPOINTS", "SLICES", "STATUS"),
        [(each, _row(each)) for each in sorted(answer.services, key=order_of)],
    )


def _row(each: pb.ServiceSummary) -> tuple[object, ...]:
    return (
        *(each.namespace, name_of(each), each.cluster),
        *(f"{each.ready_backends}/{each.backends}", each.drops),
        *(each.endpoints, each.slices),
        Painted(each.status, "green" if each.status == "Synced" else "yellow"),
    )


def _print_with_kinds(
    headers: tuple[str, ...], rows: list[tuple[pb.ServiceSummary, tuple[object, ...]]]
) -> None:
    """Prints a table. Unless all rows are global Services, a last column says what each is."""
    if all(kind_of(summary) == "global" for summary, _ in rows):
        print_table(headers, (row for _, row in rows))
    else:
        print_table((*headers, "KIND"), ((*row, kind_of(summary)) for summary, row in rows))


def _print_rejected(answer: pb.ListRejectedRecordsResponse) -> None:
    if not answer.records:
        print_aside("No rejected records found.")
        return
    print_table(
        ("CLUSTER", "KEY", "IN FORCE", "REASON"),
        (
            (
                each.cluster,
                shown_key(each.key, import_of(each)),
                "last good" if each.has_last_good else "nothing",
                each.reason,
            )
            for each in answer.records
        ),
    )


def _print_one(answer: pb.GetServiceResponse) -> None:
    records = sorted(answer.records, key=lambda record: order_of(record.summary))
    _print_with_kinds(
        ("CLUSTER", "ADDRESS", "STATE", "PORTS", "HOSTNAME", "ZONE"),
        [(record.summary, row) for record in records for row in _backend_rows(record)],
    )
    if any(record.drops for record in records):
        print_line()
        _print_with_kinds(
            ("CLUSTER", "ADDRESS", "DROPPED", "DETAIL"),
            [
                (record.summary, (record.summary.cluster, drop.address, drop.reason, drop.detail))
                for record in records
                for drop in record.drops
            ],
        )


def _backend_rows(record: pb.Record) -> Iterator[tuple[str, ...]]:
    cluster = record.summary.cluster
    if not record.backends:
        yield cluster, "<none>", "-" if record.shared else "not shared", "-", "-", "-"
    for backend in record.backends:
        state = "terminating" if backend.terminating else "ready" if backend.ready else "unready"
        ports = ",".join(
            f"{port.name}:{port.number}/{port.protocol}".lstrip(":") for port in backend.ports
        )
        details = (text or "-" for text in (ports, backend.hostname, backend.zone))
        yield cluster, backend.address, state, *details
