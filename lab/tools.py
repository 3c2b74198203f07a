"""`python -m lab.tools NAME...` fetches pinned programs, and prints their paths."""

import asyncio
import sys

from lab.errors import LabError
from lab.host.tools import PINS, program


def main(names: list[str]) -> None:
    if not names or names[0].startswith("-"):
        sys.exit(f"usage: python -m lab.tools NAME...\nnames: {', '.join(PINS)}")
    try:
        for name in names:
            print(asyncio.run(program(name)))
    except LabError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main(sys.argv[1:])
