"""The clusters that a command was given: connecting to them, and working on all at once."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple, TypeVar

import aiohttp

from daemon.diagnostics.doctor.access import denied
from daemon.runtime.feature import Permission
from daemon.runtime.findings import Finding, failure
from kube.api.client import Client
from kube.api.decoding import decode
from kube.credentials import kubeconfig_credentials
from kube.credentials.source import Warn
from kube.errors import ApiError, CredentialsError
from kube.types import NAMESPACES, Model

R = TypeVar("R")

# Told of each step: the cluster's context, and what has happened there.
Progress = Callable[[str, str], None]

UNREACHABLE = "Unreachable"
# Longer than the daemon's, which tries again. A command's user may be on a slow VPN.
_CONNECT_TIMEOUT = 15
_FIRST_ANSWER = aiohttp.ClientTimeout(total=_CONNECT_TIMEOUT)


class MeshError(Exception):
    """Why a command stops. Each finding's subject is a context, or empty if it is about none."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__("; ".join(each.message for each in findings))
        self.findings = findings


class Cluster(NamedTuple):
    """A cluster whose apiserver has answered."""

    context: str
    kubeconfig: str
    client: Client
    uid: str  # of the Namespace kube-system, which tells one cluster from another
    version: str  # Kubernetes', such as v1.33.2
    clock: float  # the seconds by which its apiserver's clock is ahead of ours


class _Version(Model, frozen=True):
    git_version: str = ""


async def connect(
    stack: AsyncExitStack, kubeconfig: str, contexts: Sequence[str], warn: Warn
) -> tuple[list[Cluster], list[Finding]]:
    """The clusters that answer, and an UNREACHABLE finding for each that does not.

    Raises MeshError if two contexts lead to one cluster.
    """

    async def attempt(context: str) -> Cluster | Finding:
        credentials = kubeconfig_credentials(kubeconfig, context, warn)
        client = Client(credentials, connect_timeout=_CONNECT_TIMEOUT)
        try:
            return await _greet(await stack.enter_async_context(client), kubeconfig, context)
        except ApiError as error:
            return failure(context, UNREACHABLE, str(error), _fix(error))

    results = await _together(map(attempt, contexts))
    clusters = [each for each in results if isinstance(each, Cluster)]
    first: dict[str, str] = {}
    for cluster in clusters:
        if (other := first.setdefault(cluster.uid, cluster.context)) != cluster.context:
            message = f"the contexts {other} and {cluster.context} lead to the same cluster"
            raise MeshError(failure("", "SameCluster", message, "Give only one of them."))
    return clusters, [each for each in results if isinstance(each, Finding)]


async def in_each(work: Iterable[tuple[Cluster, Awaitable[R]]]) -> list[R]:
    """Awaits each cluster's work at the same time, and returns the results in order.

    A failure in one cluster interrupts no other. One MeshError then has all the failures.
    """
    problems: list[Finding] = []

    async def attempt(cluster: Cluster, job: Awaitable[R]) -> list[R]:
        try:
            return [await job]
        except MeshError as error:
            problems.extend(error.findings)
        except ApiError as error:
            problems.append(failure(cluster.context, "ApiError", str(error), _fix(error)))
        return []

    results = await _together(attempt(*each) for each in work)
    if problems:
        raise MeshError(*sorted(problems, key=lambda each: each.subject))
    return [result for each in results for result in each]


async def require_rights(cluster: Cluster, rules: Iterable[Permission]) -> None:
    """Raises MeshError unless the context's user has all of these permissions."""
    if missing := [_in_words(rule) for rule in await denied(cluster.client, rules)]:
        message = f"this context's user may not {'; '.join(missing)}"
        fix = "Use a context of the cluster's administrator, or have those rights granted."
        raise MeshError(failure(cluster.context, "MissingRight", message, fix))


def _in_words(rule: Permission) -> str:
    kind = ".".join(filter(None, (rule.resource, rule.group)))
    name = f" {rule.name}" if rule.name else ""
    place = f" in {rule.namespace}" if rule.namespace else ""
    return f"{', '.join(rule.verbs)} {kind}{name}{place}"


async def _together(jobs: Iterable[Awaitable[R]]) -> list[R]:
    async def run(job: Awaitable[R]) -> R:
        return await job

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(run(job)) for job in jobs]
    return [task.result() for task in tasks]


async def _greet(client: Client, kubeconfig: str, context: str) -> Cluster:
    async with client.open("GET", "/version", _FIRST_ANSWER) as answer:
        now, date = datetime.now(UTC), answer.headers.get("Date", "")
        version = decode(await answer.read(), _Version).git_version
    try:
        clock = (parsedate_to_datetime(date) - now).total_seconds()
    except (ValueError, TypeError):  # a proxy may leave the header out
        clock = 0
    try:
        system = await client.get(NAMESPACES, "", "kube-system")
    except ApiError as error:
        if error.code != 403:  # it has answered, and the command will say which rights it needs
            raise
        system = None
    uid = system.metadata.uid if system else client.credentials.server
    return Cluster(context, kubeconfig, client, uid, version, clock)


def _fix(error: ApiError) -> str:
    if isinstance(error, CredentialsError):
        return "Check --kubeconfig and --context:\n  kubectl config get-contexts"
    if error.code == 403:
        return "Use a context of the cluster's administrator, or have that right granted."
    if error.code in (0, 401):
        return "Run this again once kubectl gets an answer:\n  kubectl version"
    return "Run this again. It continues where it stopped."
