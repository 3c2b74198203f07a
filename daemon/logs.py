"""Logging to stderr: a line an event, with nothing in it that a terminal would act on."""

import json
import logging
import re
import sys
import time
from dataclasses import dataclass

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

_BURST = 10
_WINDOW = 30.0
_is_plain = re.compile(r"[-\w./:@,]+", re.ASCII).fullmatch


def configure(level: str, log_format: str) -> None:
    processors: list[Processor] = [
        _Throttle(),
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer() if log_format == "json" else _render_text,
    ]
    structlog.configure(
        processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Forwarder()])


class _Forwarder(logging.Handler):
    """Gives what libraries log the same form as the rest."""

    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().warning(
            "library message",
            library=record.name,
            text=record.getMessage(),
            exc_info=record.exc_info,
        )


@dataclass
class _Window:
    ends: float
    lines: int = 0


class _Throttle:
    """Lets through a burst of each warning for each subject; the next says how many were cut."""

    def __init__(self) -> None:
        self._windows: dict[tuple[object, ...], _Window] = {}

    def __call__(self, _: WrappedLogger, method: str, event: EventDict) -> EventDict:
        if method in ("debug", "info"):
            return event
        key = event["event"], event.get("cluster"), event.get("resource")
        now = time.monotonic()
        window = self._windows.get(key)
        if window is None or now > window.ends:
            if window and window.lines > _BURST:
                event["suppressed"] = window.lines - _BURST
            window = self._windows[key] = _Window(now + _WINDOW)
        window.lines += 1
        if window.lines > _BURST:
            raise structlog.DropEvent
        return event


def _render_text(_: WrappedLogger, __: str, event: EventDict) -> str:
    head = f"{event.pop('time')[:23]}Z {event.pop('level'):<7} {event.pop('event')}"
    return " ".join([head, *(f"{key}={_quoted(value)}" for key, value in event.items())])


def _quoted(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    text = "/".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return text if _is_plain(text) else json.dumps(text)
