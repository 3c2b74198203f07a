"""A real priority level of one seat, which answers 429 while that seat is taken."""

import asyncio
import ssl
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp

from lab.waiting import background
from tests.support.waits import eventually


class OneSeat:
    """Applies to the ServiceAccounts of `namespace`; `token` is that of one of them."""

    def __init__(self, plane, namespace, token):
        self._plane = plane
        self._namespace = namespace
        self._token = token

    @asynccontextmanager
    async def in_force(self, groups=("*",)):
        """For requests in these API groups, which must include the core group."""
        name, api = self._namespace, self._plane.api
        head = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": name}}
        one_seat = {
            "nominalConcurrencyShares": 0,
            "borrowingLimitPercent": 0,
            "limitResponse": {"type": "Reject"},
        }
        anything = {key: ["*"] for key in ("verbs", "resources", "namespaces")}
        rule = {
            "subjects": [{"kind": "Group", "group": {"name": f"system:serviceaccounts:{name}"}}],
            "resourceRules": [{**anything, "apiGroups": list(groups)}],
        }
        async with AsyncExitStack() as stack:
            spec = {"type": "Limited", "limited": one_seat}
            level = await api.create({**head, "kind": "PriorityLevelConfiguration", "spec": spec})
            stack.push_async_callback(api.delete, level)
            spec = {
                "priorityLevelConfiguration": {"name": name},
                "matchingPrecedence": 2,
                "rules": [rule],
            }
            schema = await api.create({**head, "kind": "FlowSchema", "spec": spec})
            stack.push_async_callback(api.delete, schema)
            await eventually(lambda: self._post(b"{}"), schema["metadata"]["uid"])
            yield self

    @asynccontextmanager
    async def taken(self):
        """A context that holds the seat, with a request whose body never ends."""
        seated = asyncio.Event()

        async def endless():
            seated.set()  # The apiserver asks for the body only once the request has the seat.
            yield b"{"
            await asyncio.Event().wait()

        async def hold():
            while True:  # It is itself turned away while someone else has the seat.
                await self._post(endless(), expect100=True)
                await asyncio.sleep(0.05)

        async with background(hold()):
            await eventually(seated.is_set)
            yield

    async def _post(self, body, **options):
        """Gives the flow schema that applied."""
        async with aiohttp.request(
            "POST",
            f"{self._plane.server}/api/v1/namespaces/{self._namespace}/configmaps",
            data=body,
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"},
            ssl=ssl.create_default_context(cafile=self._plane.authority.ca),
            **options,
        ) as answer:
            return answer.headers.get("X-Kubernetes-PF-FlowSchema-UID")
