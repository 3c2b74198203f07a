"""The errors of calls to etcd, and their translation from gRPC's."""

import asyncio
import re
import traceback
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import TypeVar

import grpc

from clustermesh.formats.validate import escaped

T = TypeVar("T")

_DENIALS = ("permission denied", "user name is empty", "user name not found")
# gRPC starts its message with load-balancing details, which are noise for a single address.
_PREAMBLE = re.compile(
    r"^(.*last error: )?([A-Z_]+: )?((ipv[46]|unix):\S+: )?(Failed to connect to remote host: )?"
)


class EtcdError(Exception):
    """A failed call to etcd. The message is safe to print."""


class DeniedError(EtcdError):
    """etcd refused a request because our user lacks the permission."""


class TooLargeError(EtcdError):
    """The request or its answer is larger than one side accepts."""


class FellBehindError(EtcdError):
    """An inbox overflowed. Its watches have ended, and their keys must be listed again."""


def from_reason(reason: str) -> EtcdError:
    """The error for a message from etcd or gRPC."""
    if any(denial in reason for denial in _DENIALS):
        return DeniedError("permission denied")
    too_large = "larger than max" in reason or "request is too large" in reason
    return (TooLargeError if too_large else EtcdError)(escaped(reason, 300))


async def translated(call: Awaitable[T]) -> T:
    """Awaits a gRPC call, and raises only EtcdError."""
    try:
        return await _clearing_frames(call)
    except grpc.aio.AioRpcError as error:
        if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
            raise EtcdError("no answer in time") from error
        raise from_reason(_PREAMBLE.sub("", error.details() or error.code().name)) from error
    except (grpc.aio.UsageError, grpc.aio.InternalError, asyncio.InvalidStateError) as error:
        raise EtcdError("the connection is closed") from error
    except asyncio.CancelledError:
        # Closing a channel cancels its calls, which is not a cancellation of their callers.
        task = asyncio.current_task()
        if task is None or task.cancelling():
            raise
        raise EtcdError("the connection is closed") from None


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A TaskGroup that raises its first EtcdError directly, not in an ExceptionGroup."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as failures:
        if failures.split(EtcdError)[1]:
            raise
        # Before Python 3.13, a TaskGroup drops a cancellation that coincides with a failure.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from None
        raise failures.exceptions[0] from None


async def _clearing_frames(call: Awaitable[T]) -> T:
    """Awaits a call, and clears a failure's traceback, which would keep the socket open."""
    try:
        return await call
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        raise
