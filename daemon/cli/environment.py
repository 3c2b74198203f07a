"""Refuses a misspelt CLUSTERMESH_SYNC_* variable, which would otherwise leave a default in force.

One environment serves several commands, as with `kubectl exec ... doctor` in the daemon's Pod. So
every command accepts the variables of every other.
"""

import os
import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from typer.core import TyperGroup, TyperOption

from daemon.cli.options.flags import VARIABLE_PREFIX, fail
from daemon.runtime.findings import safe

_PREFIX = f"{VARIABLE_PREFIX}_"
# The kubelet gives a Pod variables with these endings for each Service in its namespace. They have
# our prefix if the Service's name starts with clustermesh-sync.
_SERVICE_LINK = re.compile(
    r"_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)?)$"
)


class CheckedGroup(TyperGroup):
    """The root command. It checks the environment before a subcommand parses its flags."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if set(args).isdisjoint(ctx.help_option_names):
            # An empty variable counts as unset.
            names = [name for name, value in os.environ.items() if value]
            if problems := unknown_variables(self, names):
                fail("\n".join(problems))
        return super().resolve_command(ctx, args)


def unknown_variables(root: TyperGroup, names: Iterable[str]) -> list[str]:
    """Returns an error for each CLUSTERMESH_SYNC_* variable in `names` that matches no flag.

    The variables that the kubelet sets for Services are ignored.
    """
    flags = {
        flag.removeprefix("--").replace("-", "_").upper(): flag
        for command in root.commands.values()
        for param in command.params
        if isinstance(param, TyperOption)
        for flag in param.opts
        if flag.startswith("--")
    }
    flags["HELP"] = "--help"  # typer adds this flag to every command, outside of `params`
    problems = []
    for name in sorted(names):
        rest = name.removeprefix(_PREFIX)
        if rest == name or rest in flags or _SERVICE_LINK.search(name):
            continue
        fix = "Unset it. `clustermesh-sync COMMAND --help` lists the flags."
        if meant := _closest(rest.upper(), list(flags)):
            fix = f"If you meant {flags[meant]}, set {_PREFIX}{meant}. Otherwise unset it."
        problems.append(f"the environment variable {safe(name)} sets no flag of any command. {fix}")
    return problems


def _closest(typed: str, known: list[str]) -> str | None:
    # Leaving out the start is the likeliest mistake: CACHE_TTL for CLUSTERMESH_CACHE_TTL.
    longer = [name for name in known if name.endswith(f"_{typed}")]
    close = get_close_matches(typed, longer, cutoff=0) or get_close_matches(typed, known)
    return close[0] if close else None
