"""Says on stderr what the benchmark is doing. The tables alone go to stdout."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_STARTED = time.monotonic()
_MOST_STOLEN = 0.02


def announce(part: str) -> None:
    """Prints a progress line to stderr, with the time since the benchmark started."""
    minutes, seconds = divmod(round(time.monotonic() - _STARTED), 60)
    print(f"[{minutes:2}:{seconds:02}] {part}", file=sys.stderr, flush=True)


def say(step: str) -> None:
    announce(f"  {step}")


@contextmanager
def noting_stolen_time() -> Iterator[None]:
    """Prints the share of CPU time that the hypervisor stole during the block. It skews timings."""
    before, started = _stolen_seconds(), time.monotonic()
    yield
    available = (time.monotonic() - started) * (psutil.cpu_count() or 1)
    share = (_stolen_seconds() - before) / available
    advice = ": run this again when it is quieter" if share > _MOST_STOLEN else ""
    say(f"the host took {share:.1%} of this machine's CPU time{advice}")


def _stolen_seconds() -> float:
    return psutil.cpu_times().steal
