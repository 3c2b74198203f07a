"""Says on stderr what the benchmark is doing. The tables alone go to stdout."""

import sys
import time

_STARTED = time.monotonic()


def announce(part: str) -> None:
    """Begins a scenario, or one round of it."""
    minutes, seconds = divmod(round(time.monotonic() - _STARTED), 60)
    print(f"[{minutes:2}:{seconds:02}] {part}", file=sys.stderr, flush=True)


def say(step: str) -> None:
    announce(f"  {step}")
