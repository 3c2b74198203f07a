"""Logging to stderr, one line for each event, with terminal control characters escaped."""

import atexit
import logging
import sys
import threading
import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import structlog
from structlog.processors import JSONRenderer, LogfmtRenderer, TimeStamper
from structlog.typing import EventDict, Processor, WrappedLogger

from daemon.runtime.findings import safe
from daemon.runtime.logging.stream import LogStream

_BURST = 10
_WINDOW = 30.0
_MOST_WINDOWS = 4096
_EXIT_TIMEOUT = 1.0
_LEVELS = (logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO)

_logfmt = LogfmtRenderer(key_order=("time", "level", "event"), bool_as_flag=False)

log = structlog.get_logger()


def configure(level: str, log_format: str) -> None:
    stamp = TimeStamper(fmt="iso", key="time")
    render = JSONRenderer() if log_format == "json" else _render_text

    def report(lines: int) -> str:
        event = {"lines": lines, "event": "log lines were lost", "level": "warning"}
        return str(render(None, "", stamp(None, "", event)))

    # If stderr was closed at the start, descriptor 2 may be some other file by now.
    stream = LogStream(sys.stderr.fileno() if sys.stderr else -1, report)
    atexit.register(stream.close, _EXIT_TIMEOUT)
    processors: list[Processor] = [
        _Throttle(),
        structlog.processors.add_log_level,
        stamp,
        structlog.processors.format_exc_info,
        render,
    ]
    structlog.configure(
        processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: stream,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Forwarder()])
    # Python would write these to stderr itself, and wait for the reader.
    logging.captureWarnings(True)
    sys.unraisablehook = threading.excepthook = _log_uncaught


def _log_uncaught(failure: Any) -> None:
    log.error("uncaught exception in a thread or finalizer", exc_info=failure.exc_value)


class _Forwarder(logging.Handler):
    """Passes the records of Python's `logging` to structlog, at their own level."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = record.getMessage()
        except (TypeError, ValueError, KeyError):  # Its arguments do not fit its format.
            text = str(record.msg)
        level = next((each for each in _LEVELS if each <= record.levelno), logging.DEBUG)
        if record.name == "asyncio" and record.exc_info and _is_lost_link(record.exc_info[1]):
            level = logging.DEBUG
        log.log(level, "library message", library=record.name, text=text, exc_info=record.exc_info)


def _is_lost_link(error: BaseException | None) -> bool:
    """Whether this is uvloop's error for a TLS handshake whose request has already failed."""
    return isinstance(error, ConnectionError) or str(error).endswith("; the handler is closed")


@dataclass
class _Window:
    ends: float
    lines: int = 0


class _Throttle:
    """Rate-limits warnings by message and subject. The next line says how many were dropped."""

    def __init__(self) -> None:
        self._windows: OrderedDict[tuple[object, ...], _Window] = OrderedDict()

    def __call__(self, _: WrappedLogger, method: str, event: EventDict) -> EventDict:
        if method in ("debug", "info"):
            return event
        key = method, *map(event.get, ("event", "cluster", "resource", "library"))
        now = time.monotonic()
        window = self._windows.pop(key, None)
        if window is None or now > window.ends:
            if window and window.lines > _BURST:
                event["suppressed"] = window.lines - _BURST
            window = _Window(now + _WINDOW)
        self._windows[key] = window
        if len(self._windows) > _MOST_WINDOWS:
            self._windows.popitem(last=False)  # the subject that has been quiet for longest
        window.lines += 1
        if window.lines > _BURST:
            raise structlog.DropEvent
        return event


def _render_text(logger: WrappedLogger, method: str, event: EventDict) -> str:
    """Renders an event as logfmt. It escapes control characters, which structlog does not."""
    paths = {key: "/".join(map(str, v)) for key, v in event.items() if isinstance(v, tuple)}
    return safe(_logfmt(logger, method, {**event, **paths}))
