"""Makes the commands in a fix work when pasted, by adding how the user reaches each cluster.

The daemon knows no kubeconfig. It writes a command for its own cluster with no context, and one
for another cluster with that cluster's name as the context.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import typer

from daemon.runtime.findings import CURRENT_CONTEXT, some

_OURS = "clustermesh-sync"
_CONTEXT_FLAGS = {"kubectl": "--context", "helm": "--kube-context", _OURS: "--context"}
_LEASE = ("--lease-name", "--lease-namespace")
_TLS = ("--debug-tls-cert", "--debug-tls-key", "--debug-tls-ca", "--debug-tls-server-name")
_ASKING = ("status", "services", "explain", "diff", "watch", "top", "doctor")
# The user's flags that each of our commands takes over, besides --kubeconfig.
_PASSED_ON = dict.fromkeys(_ASKING, (*_LEASE, "--debug-address", *_TLS)) | {"cleanup": _LEASE}
# A command inside a sentence. One with no arguments, such as `helm upgrade`, is only mentioned.
_QUOTED = re.compile(r"(?<=`)(?:kubectl|helm|clustermesh-sync) [^` ]+ [^`]+(?=`)")
_CURRENT = shlex.split(CURRENT_CONTEXT)[0]


@dataclass(frozen=True)
class Access:
    """How the user reaches the cluster that a fix came from, and the other clusters."""

    context: str | None = None
    kubeconfig: str | None = None
    contexts: Mapping[str, str] = field(default_factory=dict)  # by cluster name
    flags: Mapping[str, str] = field(default_factory=dict)  # those that find the daemon


def access_of(
    command_line: typer.Context, context: str | None, contexts: Mapping[str, str] | None = None
) -> Access:
    """The `Access` that a command line gives. Variables are left out, as the shell has them."""
    typed = {
        "--" + name.replace("_", "-"): str(value)
        for name, value in command_line.params.items()
        if (source := command_line.get_parameter_source(name)) and source.name == "COMMANDLINE"
    }
    return Access(context, typed.get("--kubeconfig"), contexts or {}, typed)


def pasteable(fix: str, access: Access) -> str:
    """The fix, with the user's contexts and kubeconfig in its commands. Call it once on a fix.

    A cluster for which the user gave no context keeps its name as the context, so the command
    cannot reach the wrong cluster. A last line then says where the command is to run.
    """
    unknown: list[str] = []
    lines = [
        "  " + _pipeline(line, access, unknown)
        if is_command(line)
        else _QUOTED.sub(lambda found: _pipeline(found[0], access, unknown), line)
        for line in fix.split("\n")
    ]
    if names := list(dict.fromkeys(unknown)):
        clusters = f"the cluster{'s' if len(names) > 1 else ''} {some(names)}"
        lines.append(f"That is for {clusters}. If your context has another name, use that.")
    return "\n".join(lines)


def is_command(line: str) -> bool:
    """Whether a line of a fix is a command. One that is indented further is text for a file."""
    return line.startswith("  ") and not line.startswith("   ")


def _pipeline(line: str, access: Access, unknown: list[str]) -> str:
    """Rewrites each command of the line. Every word is quoted again, so that it stays a word."""
    try:
        words = shlex.split(line)
    except ValueError:  # a condition's message may have been cut short
        return line.strip()
    commands = (list(run) for is_pipe, run in groupby(words, "|".__eq__) if not is_pipe)
    return " | ".join(
        " ".join(map(_quote, _completed(command, access, unknown))) for command in commands
    )


def _quote(word: str) -> str:
    return CURRENT_CONTEXT if word == _CURRENT else shlex.quote(word)


def _completed(words: list[str], access: Access, unknown: list[str]) -> list[str]:
    program, verb = words[0], "".join(words[1:2])
    if program not in _CONTEXT_FLAGS or (program, verb) == (_OURS, "crds"):
        return words
    flag = _CONTEXT_FLAGS[program]
    named, rest = _take(flag, words[1:])
    unknown += (name for name in named if name != _CURRENT and name not in access.contexts)
    known = {**access.contexts, _CURRENT: access.context or _CURRENT}
    contexts = [known.get(name, name) for name in named]
    if not named and access.context and verb != "config":
        contexts = [access.context]
    added = ["--kubeconfig", access.kubeconfig] if access.kubeconfig else []
    added += (word for context in contexts for word in (flag, context))
    if program != _OURS:
        return [program, *added, *rest]
    return [program, *rest, *added, *_passed_on(verb, access, has_context=bool(contexts))]


def _take(flag: str, words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Splits the words into the values of `flag`, and the others."""
    values: list[str] = []
    rest, remaining = [], iter(words)
    for word in remaining:
        if word == flag:
            values.append(next(remaining, ""))
        else:
            rest.append(word)
    return values, rest


def _passed_on(verb: str, access: Access, *, has_context: bool) -> Iterator[str]:
    for flag in _PASSED_ON.get(verb, ()):
        if flag in access.flags and not (has_context and flag == "--debug-address"):
            yield from (flag, access.flags[flag])
