"""Checks a peer's keys in etcd, with the code that decides whether the daemon trusts them."""

from datetime import UTC, datetime

from clustermesh.etcd import Connection, DeniedError, EtcdError, Span
from clustermesh.formats.keyspace import EXPORTS, HEARTBEAT_KEY, ClusterConfig, data_prefix
from clustermesh.read.health import Dataset, Health
from clustermesh.read.store.view import Cause, Problem
from daemon.diagnostics.doctor.steps import Fault, StepError, steps
from daemon.imports.reasons.exports import exports_problem
from daemon.imports.reasons.fixes import cause_fix
from daemon.runtime.findings import Finding, ok, warning

_HEARTBEAT_FIX = "run doctor again in a minute; without one, a dead writer is noticed later"


async def check_keys(
    connection: Connection,
    cluster: str,
    heartbeat_timeout: float,
    ids: dict[str, int],
    exports: bool,
) -> list[Finding]:
    """Checks a peer's keys in this order, and stops at the first failure.

    1. We may read them.
    2. The cluster config is valid. Its ID is added to `ids`.
    3. The sync marker says that the records are complete.
    4. The heartbeat is recent.
    5. With `exports`, the ServiceExport records can be read.
    """
    findings: list[Finding] = []
    with steps(findings):
        try:
            await _check(connection, cluster, heartbeat_timeout, findings, ids)
            if exports:
                findings.append(await _check_exports(connection, cluster, heartbeat_timeout))
        except EtcdError as error:
            raise etcd_unreachable(f"{connection.target}: {error}") from error
    return findings


def etcd_unreachable(detail: str) -> StepError:
    fix = "check the endpoint's scheme and port, and that the peer's etcd is up and has a leader"
    return StepError("etcd", Cause.UNREACHABLE, detail, fix)


def _step_error(check: str, problem: Problem, cluster: str) -> StepError:
    return StepError(check, problem.cause, problem.message, cause_fix(problem.cause, cluster))


async def _check(
    connection: Connection,
    cluster: str,
    heartbeat_timeout: float,
    findings: list[Finding],
    ids: dict[str, int],
) -> None:
    configs: list[ClusterConfig] = []
    health = Health(cluster, heartbeat_timeout, configs.append)
    for span in health.spans:
        await _count(connection, cluster, span)
    verdict = await health.check(connection)
    # Syncing is no fault: it only means that a daemon would check a few more times before listing.
    problem = None if isinstance(verdict, Dataset) or verdict.cause is Cause.SYNCING else verdict
    if not configs:
        assert problem is not None
        findings.append(ok("permissions", "we may read its config, markers and heartbeat"))
        raise _step_error("cluster config", problem, cluster)
    config = configs[0]
    ids[cluster] = config.id
    prefix = data_prefix(cluster, config.format, config.cached)
    records = await _count(connection, cluster, Span.prefix(prefix))
    findings.append(ok("permissions", f"we may read {prefix} (records: {records})"))
    findings.append(ok("cluster config", _describe(config)))
    if problem and problem.cause is Cause.NO_MARKER:
        raise _step_error("marker", problem, cluster)
    marker = "its first sync is complete" if config.synced_canaries else "it advertises none"
    findings.append(ok("marker", marker))
    if problem:
        raise _step_error("heartbeat", problem, cluster)
    findings.append(await _check_heartbeat(connection, cluster, heartbeat_timeout))


async def _check_exports(connection: Connection, cluster: str, heartbeat_timeout: float) -> Finding:
    configs: list[ClusterConfig] = []
    try:
        health = Health(cluster, heartbeat_timeout, configs.append, exports=True)
        verdict = await health.check(connection)
        if isinstance(verdict, Problem) and verdict.cause is not Cause.SYNCING:
            return exports_problem(cluster, verdict)
        span = Span.prefix(data_prefix(cluster, EXPORTS, configs[0].cached))
        records = await connection.count(span)
    except DeniedError:
        prefix = data_prefix(cluster, EXPORTS, any(config.cached for config in configs))
        detail = f"{connection.target} denies our certificate's user {prefix}"
        return exports_problem(cluster, Problem(Cause.DENIED, detail))
    if not configs[0].exports_enabled:
        return ok("exports", "none: its writer has Multi-Cluster Services off")
    return ok("exports", f"we may read {span.start.decode()} (records: {records})")


async def _count(connection: Connection, cluster: str, span: Span) -> int:
    try:
        return await connection.count(span)
    except DeniedError as error:
        detail = f"{connection.target} denies our certificate's user {span.start.decode()}"
        raise _step_error("permissions", Problem(Cause.DENIED, detail), cluster) from error


def _describe(config: ClusterConfig) -> str:
    cached = ", cached by KVStoreMesh (its source is not checked)" if config.cached else ""
    return f"ID {config.id}, format {config.format}{cached}"


async def _check_heartbeat(connection: Connection, cluster: str, timeout: float) -> Finding:
    """Checks the heartbeat's age. Unlike the daemon, it has to trust the writer's clock."""
    stored = (await connection.read(Span.key(HEARTBEAT_KEY))).get(HEARTBEAT_KEY.encode())
    if stored is None:
        detail = "there is none, which is normal in its writer's first minute"
        return warning("heartbeat", Fault.HEARTBEAT_UNKNOWN, detail, _HEARTBEAT_FIX)
    try:
        age = (datetime.now(UTC) - datetime.fromisoformat(stored.value.decode())).total_seconds()
    except (ValueError, TypeError):
        detail = "its value is not an RFC 3339 time, so its age is unknown"
        return warning("heartbeat", Fault.HEARTBEAT_UNKNOWN, detail, _HEARTBEAT_FIX)
    if age > timeout:
        detail = f"the last is {age:.0f}s old, unless its writer's clock and ours differ"
        raise _step_error("heartbeat", Problem(Cause.NO_HEARTBEAT, detail), cluster)
    return ok("heartbeat", f"{max(age, 0):.0f}s old")
