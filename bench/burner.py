"""`python -m bench.burner RATE MILLISECONDS`: uses that much CPU, RATE times a second."""

import sys
import time
from itertools import count


def _burn(rate: float, milliseconds: float) -> None:
    started, used = time.perf_counter(), time.process_time()
    for number in count(1):
        while time.process_time() < used + number * milliseconds / 1000:
            pass
        time.sleep(max(0, started + number / rate - time.perf_counter()))


if __name__ == "__main__":
    _burn(*map(float, sys.argv[1:]))
