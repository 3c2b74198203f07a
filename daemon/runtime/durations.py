"""Parses durations as Go writes them, for flags and for fields of our objects."""

import re

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = re.compile(rf"(\d+\.?\d*|\.\d+)({'|'.join(_UNITS)})")
_LONGEST = 10 * 365 * 24 * 3600


def seconds_in(text: str) -> float:
    """The seconds in a duration such as 1m30s. Raises ValueError."""
    if text != "0" and (not text or _TERM.sub("", text)):
        raise ValueError(f"{text!r} is not a duration: write it like 500ms, 10s or 1m30s")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(text))
    if seconds > _LONGEST:
        raise ValueError(f"{text!r} is longer than ten years")
    return seconds
