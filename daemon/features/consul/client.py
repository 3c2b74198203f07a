"""The few calls of Consul's v1 HTTP API that we use."""

import ssl
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self, TypeVar

import aiohttp
import msgspec

from clustermesh.formats.validate import escaped
from daemon.features.consul import environment
from daemon.features.consul.entries import (
    SOURCE,
    SOURCE_KEY,
    Instance,
    InstanceId,
    Model,
    Node,
    Operation,
    Registration,
    node_name,
)
from daemon.features.consul.errors import ConsulError

# Consul takes 128 operations from 1.14 on, and 512 KiB unless it is configured otherwise.
_MOST_OPERATIONS = 64
_MOST_BYTES = 256 * 1024
_TIMEOUT = aiohttp.ClientTimeout(connect=4, sock_read=10)

D = TypeVar("D")


class _NodeServices(Model, frozen=True):
    node: Node | None = None
    services: list[Registration] | None = None


class _Check(Model, frozen=True):
    check_id: str = msgspec.field(name="CheckID")
    service_id: str = msgspec.field(default="", name="ServiceID")
    status: str = ""
    output: str = ""


class _TxnError(Model, frozen=True):
    what: str


class _TxnResponse(Model, frozen=True):
    errors: list[_TxnError]


class Listing(NamedTuple):
    """One Consul node as it was read, with the instances of every publisher.

    `more` says that the node may also hold services or checks that no publisher wrote. `filtered`
    says that Consul's ACLs hid something.
    """

    node: Node | None
    instances: dict[InstanceId, Instance]
    more: bool
    filtered: bool


class Consul:
    """A Consul HTTP client, to be used with `async with`.

    `may_write` is checked just before each transaction is sent.
    """

    def __init__(self, address: str, may_write: Callable[[], bool] = lambda: True) -> None:
        self.address = address
        self._may_write = may_write
        self._tls: ssl.SSLContext | None = None

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(timeout=_TIMEOUT, headers={"User-Agent": SOURCE})
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def nodes(self) -> tuple[dict[str, Node], bool]:
        """Lists our Consul nodes by cluster, and says whether Consul's ACLs hid some."""
        query = f"node-meta={SOURCE_KEY}:{SOURCE}"
        nodes, filtered = await self._get(f"catalog/nodes?consistent&{query}", list[Node])
        return {node.cluster: node for node in nodes or () if node.cluster}, filtered

    async def listing(self, cluster: str) -> Listing:
        path = f"{node_name(cluster)}?consistent"
        found, filtered = await self._get(f"catalog/node-services/{path}", _NodeServices)
        if found is None or found.node is None:
            return Listing(None, {}, filtered, filtered)
        listed, _ = await self._get(f"health/node/{path}", list[_Check])
        checks = {each.check_id: each for each in listed or () if each.check_id == each.service_id}
        instances, services = {}, found.services or ()
        for registration in services:
            if id_ := InstanceId.parse(registration.id):
                check = checks.get(registration.id) or _Check("")
                instances[id_] = Instance(registration, check.status, check.output)
        more = filtered or len(instances) < len(services) or len(checks) < len(listed or ())
        return Listing(found.node, instances, more, filtered)

    async def transact(self, operations: list[Operation]) -> None:
        """Applies all the operations, or none. `batches` keeps them within Consul's limits."""
        if not self._may_write():
            raise ConsulError("not sent: this process is not the leader")
        await self._request("PUT", "txn", msgspec.json.encode(operations))

    async def _get(self, path: str, model: type[D]) -> tuple[D | None, bool]:
        body, filtered = await self._request("GET", path)
        try:
            return msgspec.json.decode(body, type=model | None), filtered
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ConsulError(f"{self.address} does not answer as Consul does: {error}") from error

    async def _request(self, method: str, path: str, data: bytes = b"") -> tuple[bytes, bool]:
        url, token = environment.base_url(self.address), environment.token()
        secrets = {"X-Consul-Token": token, "Authorization": environment.basic_auth()}
        if secure := url.startswith("https"):
            self._tls = self._tls or environment.tls_context()
        try:
            async with self._session.request(
                method,
                f"{url}/v1/{path}",
                data=data or None,
                headers={name: value for name, value in secrets.items() if value},
                ssl=self._tls or True,
                server_hostname=environment.server_name() if secure else None,
                allow_redirects=False,  # the token would follow
            ) as response:
                body = await response.read()
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            # The files may have rotated. A new context also leaves dead idle connections behind.
            self._tls = None
            cause = _redacted(str(error), token) or "no answer in time"
            # Not chained, since aiohttp's errors carry the request's headers.
            raise ConsulError(f"cannot reach Consul at {url}: {cause}") from None
        if response.status != 200:
            raise _error_from(response.status, body, token)
        return body, response.headers.get("X-Consul-Results-Filtered-By-ACLs") == "true"


def batches(
    groups: Iterable[tuple[D, list[Operation]]],
) -> Iterator[tuple[list[D], list[Operation]]]:
    """Packs groups of operations into transactions, in order, and splits no group."""
    keys: list[D] = []
    operations: list[Operation] = []
    size = 0
    for key, group in groups:
        length = len(msgspec.json.encode(group))
        if keys and (
            len(operations) + len(group) > _MOST_OPERATIONS or size + length > _MOST_BYTES
        ):
            yield keys, operations
            keys, operations, size = [], [], 0
        keys.append(key)
        operations += group
        size += length
    if keys:
        yield keys, operations


def _error_from(status: int, body: bytes, token: str) -> ConsulError:
    try:
        text = msgspec.json.decode(body, type=_TxnResponse).errors[0].what
    except (msgspec.DecodeError, UnicodeDecodeError, IndexError):
        text = body.decode(errors="replace").strip()
    # A transaction reports a denial as it does any other rollback.
    code = 403 if "Permission denied" in text else status
    return ConsulError(f"Consul answered HTTP {status}: {_redacted(text, token)}", code)


def _redacted(text: str, token: str) -> str:
    return escaped(text.replace(token, "<token>") if token else text, 300)
