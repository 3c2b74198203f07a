"""What the asking commands share: running their calls, and completing the fixes that they print."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from daemon.cli.fixes import Access, access_of, pasteable
from daemon.cli.options.ask import ClientFlags
from daemon.cli.options.flags import fail
from daemon.cli.output import print_aside
from daemon.debug.client import Stub, connect
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.no_answer import NoAnswerError
from daemon.fleet.model import Fleet
from daemon.runtime.findings import counted, safe, some

T = TypeVar("T")


def run(call: Coroutine[Any, Any, T]) -> T:
    """Runs the call. If the daemon does not answer, that ends the command with status 2."""
    try:
        return asyncio.run(call)
    except NoAnswerError as error:
        fail(safe(str(error)))


def ask_one(options: ClientFlags, ask: Callable[[Stub], Awaitable[T]]) -> T:
    """Calls `ask` with a stub for the one daemon that the flags name."""
    target = options.target()

    async def call() -> T:
        async with connect(target) as stub:
            return await ask(stub)

    return run(call())


def access_to(options: ClientFlags, cluster: str, contexts: Mapping[str, str]) -> Access:
    """How the user reaches `cluster`. `contexts` has each cluster's context, or its address."""
    if options.asks_leader:
        named = contexts if options.context or options.asks_several else {}
        return access_of(options.command_line, named.get(cluster), named)
    access = access_of(options.command_line, None)
    if options.asks_several and cluster in contexts:
        return replace(access, flags={**access.flags, "--debug-address": contexts[cluster]})
    return access


def access_among(options: ClientFlags, context: str, names: Mapping[str, str]) -> Access:
    """How the user reaches the cluster of `context`. `names` has each context's cluster, or "".

    A name that several contexts have stands for none of the others, as it could mean either.
    """
    counts = Counter(names.values())
    clear = {name: each for each, name in names.items() if name and counts[name] == 1}
    return access_to(options, names[context], clear | {names[context]: context})


def own_access(options: ClientFlags, replica: pb.Replica) -> Access:
    """How the user reaches the one daemon that was asked."""
    return access_to(options, replica.cluster_name, {replica.cluster_name: options.target().name})


def complete_fixes(steps: Sequence[pb.Step], access: Access) -> None:
    """Makes the commands in each step's fix work when pasted. Call it once on a step."""
    for step in steps:
        if step.fix:
            step.fix = pasteable(step.fix, access)


def with_fixes(fleet: Fleet, options: ClientFlags) -> Fleet:
    """The fleet, with commands in its problems' fixes that work when pasted."""
    contexts = fleet.contexts
    problems = [
        replace(each, fix=pasteable(each.fix, access_to(options, each.fix_from, contexts)))
        for each in fleet.problems
    ]
    return replace(fleet, problems=problems)


def mention_skipped(skipped: Sequence[str], *, none_left: bool) -> None:
    """Says which contexts --all-contexts has left out. With `none_left`, that is an error."""
    text = f"{counted(len(skipped), 'context')} without our daemon: {some(skipped, 10)}"
    if none_left:
        fail(safe(f"there are only {text}. Check --lease-name and --lease-namespace."))
    if skipped:
        print_aside(f"Skipped {text}")


def mention_role(replica: pb.Replica) -> None:
    """Prints a note to stderr if the replica that answered is a standby or a dry run."""
    if replica.role == pb.ROLE_STANDBY:
        print_aside(
            f"This replica is a standby; the leader is {replica.leader or 'not known yet'}. "
            "With --context or --kubeconfig, this command asks the leader."
        )
    elif replica.role == pb.ROLE_DRY_RUN:
        print_aside("This daemon is a dry run, which writes nothing.")
