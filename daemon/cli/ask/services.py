"""The `services` command."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import grpc

from daemon.cli.ask.client import as_data, connect, mention_role
from daemon.cli.ask.flags import ServicesOptions
from daemon.cli.flags import fail
from daemon.cli.output import (
    WRONG,
    Format,
    Painted,
    print_aside,
    print_data,
    print_line,
    print_table,
    safe,
)
from daemon.debug.v1 import debug_pb2 as pb
from daemon.debug.v1.debug_pb2_grpc import DebugServiceStub

Page = TypeVar("Page", pb.ListServicesResponse, pb.ListRejectedRecordsResponse)

_PAGE_SIZE = 5000


def show(options: ServicesOptions) -> int:
    selected = options.selected()
    with connect(options) as stub:
        if options.rejected:
            _show_rejected(stub, pb.Filter(**selected), options)
        elif options.service:
            _show_one(stub, pb.GetServiceRequest(**selected), options)
        else:
            _show_all(stub, pb.Filter(**selected), options)
    return 0


def _all_pages(ask: Callable[[str], Page]) -> Page:
    whole = ask("")
    while token := whole.next_page_token:
        whole.next_page_token = ""
        whole.MergeFrom(ask(token))
    return whole


def _show_all(stub: DebugServiceStub, selected: pb.Filter, options: ServicesOptions) -> None:
    answer = _all_pages(
        lambda token: stub.ListServices(
            pb.ListServicesRequest(filter=selected, page_size=_PAGE_SIZE, page_token=token),
            timeout=options.timeout or None,
        )
    )
    if options.output is not Format.TABLE:
        print_data(as_data(answer), options.output)
        return
    mention_role(answer.replica)
    if not answer.services:
        print_aside("No remote services found. `clustermesh-sync status` shows what is connected.")
        return
    print_table(
        ("NAMESPACE", "NAME", "CLUSTER", "READY", "DROPPED", "ENDPOINTS", "SLICES", "STATUS"),
        (
            (
                *(each.namespace, each.name, each.cluster),
                *(f"{each.ready_backends}/{each.backends}", each.drops),
                *(each.endpoints, each.slices),
                Painted(each.status, "green" if each.status == "Synced" else "yellow"),
            )
            for each in answer.services
        ),
    )


def _show_rejected(stub: DebugServiceStub, selected: pb.Filter, options: ServicesOptions) -> None:
    answer = _all_pages(
        lambda token: stub.ListRejectedRecords(
            pb.ListRejectedRecordsRequest(filter=selected, page_size=_PAGE_SIZE, page_token=token),
            timeout=options.timeout or None,
        )
    )
    if options.output is not Format.TABLE:
        print_data(as_data(answer), options.output)
        return
    mention_role(answer.replica)
    if not answer.records:
        print_aside("No rejected records found.")
        return
    print_table(
        ("CLUSTER", "KEY", "IN FORCE", "REASON"),
        (
            (each.cluster, each.key, "last good" if each.has_last_good else "nothing", each.reason)
            for each in answer.records
        ),
    )


def _show_one(
    stub: DebugServiceStub, request: pb.GetServiceRequest, options: ServicesOptions
) -> None:
    try:
        answer = stub.GetService(request, timeout=options.timeout or None)
    except grpc.RpcError as error:
        if error.code() is grpc.StatusCode.NOT_FOUND:
            fail(safe(error.details() or ""), WRONG)
        raise
    if options.output is not Format.TABLE:
        print_data(as_data(answer), options.output)
        return
    mention_role(answer.replica)
    print_table(
        ("CLUSTER", "ADDRESS", "STATE", "PORTS", "HOSTNAME", "ZONE"),
        (row for record in answer.records for row in _backend_rows(record)),
    )
    if drops := [
        (record.summary.cluster, drop.address, drop.reason, drop.detail)
        for record in answer.records
        for drop in record.drops
    ]:
        print_line()
        print_table(("CLUSTER", "ADDRESS", "DROPPED", "DETAIL"), drops)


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
