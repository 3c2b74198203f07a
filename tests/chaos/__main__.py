"""Churns four peers and breaks everything around the daemon, while watches check its writes."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from lab.errors import LabError
from tests.chaos.plan import KINDS
from tests.chaos.run import ViolationError, run

parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--seed", type=int, default=1, help="fixes the faults and their order")
parser.add_argument("--faults", type=int, default=200, help="how many; each adds about 1.5 s")
parser.add_argument(
    "--only", nargs="+", choices=KINDS, default=KINDS, metavar="KIND", help=f"of {', '.join(KINDS)}"
)
parser.add_argument("--planted-bug", action="store_true", help="skip the wait for the sync marker")
options = parser.parse_args()
if options.faults < 1:
    parser.error("--faults must be 1 or more")

directory = Path(tempfile.mkdtemp(prefix="clustermesh-chaos-"))
print(f"Seed {options.seed}. Logs are in {directory}, and stay there unless the run passes.")
try:
    figures = asyncio.run(
        run(
            directory,
            seed=options.seed,
            faults=options.faults,
            kinds=options.only,
            planted_bug=options.planted_bug,
        )
    )
except (ViolationError, LabError) as error:
    sys.exit(f"FAILED: {error}")
except KeyboardInterrupt:
    sys.exit(130)
shutil.rmtree(directory)
for name, value in figures.items():
    print(f"{name}: {value}")
print(
    "PASSED: no live backend was lost, no address moved, no import was exported again, "
    "local equals remote, and nothing grew."
)
