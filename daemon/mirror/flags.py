"""The mirror's flag."""

from dataclasses import dataclass
from typing import Annotated

import typer


@dataclass(frozen=True, kw_only=True)
class MirrorFlags:
    mirror_endpoints: Annotated[
        bool,
        typer.Option(
            help="Mirror the hand-written Endpoints of Services without a selector into slices.",
        ),
    ] = False
