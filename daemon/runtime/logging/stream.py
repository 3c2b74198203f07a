"""Writes log lines from a thread, so that the log's reader can neither stall nor end the process.

logging's QueueListener does not fit: it bounds lines and not bytes, its `stop` waits for a reader
for ever, and it needs the GIL back after each line, which a busy loop yields 200 times a second.
"""

import os
import select
import threading
import time
from collections.abc import Callable

from prometheus_client import Counter

_MOST_BYTES = 1 << 20
_REPORT_PERIOD = 1.0

_LOST = Counter(
    "clustermesh_sync_log_lines_lost", "Log lines dropped because stderr failed or fell behind."
)


class LogStream:
    """A bounded buffer of log lines for a file descriptor. It counts the lines that it loses.

    `report` renders the log line that says how many were lost.
    """

    def __init__(self, descriptor: int, report: Callable[[int], str]) -> None:
        self._descriptor = descriptor
        self._report = report
        self._changed = threading.Condition()
        self._buffer = bytearray()  # includes what is being written
        self._unreported = 0
        self._closing = False
        self._line_is_open = False
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def add(self, line: str) -> None:
        data = f"{line}\n".encode(errors="backslashreplace")
        with self._changed:
            if len(self._buffer) + len(data) > _MOST_BYTES:
                self._count_lost(1)
            else:
                self._buffer += data
            self._changed.notify()

    # What structlog calls on a logger.
    debug = info = warning = error = critical = add

    def close(self, timeout: float) -> None:
        """Flushes the buffer and stops the thread, waiting at most `timeout` seconds."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(timeout)

    def _run(self) -> None:
        report_at, closing = 0.0, False
        while not closing:
            with self._changed:
                if not (self._buffer or self._closing):
                    self._changed.wait(_REPORT_PERIOD if self._unreported else None)
                lines, closing = bytes(self._buffer), self._closing
            unwritten = self._write(lines)
            with self._changed:
                del self._buffer[: len(lines)]
                self._count_lost(unwritten.count(b"\n"))
            if self._unreported and (closing or time.monotonic() >= report_at):
                report_at = time.monotonic() + _REPORT_PERIOD
                self._report_losses()

    def _count_lost(self, lines: int) -> None:
        self._unreported += lines
        _LOST.inc(lines)

    def _report_losses(self) -> None:
        lines = self._unreported
        if not self._write(f"{self._report(lines)}\n".encode()):
            with self._changed:
                self._unreported -= lines

    def _write(self, data: bytes) -> bytes:
        """Writes `data` to the descriptor, and returns the part that could not be written."""
        # A full disk can take half a line, which must not spoil the next.
        if data and self._line_is_open and self._write_all(b"\n"):
            return data
        return self._write_all(data)

    def _write_all(self, data: bytes) -> bytes:
        while data:
            try:
                written = os.write(self._descriptor, data)
            except BlockingIOError:  # Whoever shares the pipe may have made it non-blocking.
                select.select([], [self._descriptor], [])
            except OSError:
                break
            else:
                self._line_is_open = not data.endswith(b"\n", 0, written)
                data = data[written:]
        return data
