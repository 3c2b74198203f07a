"""An admission webhook that has the real apiserver fail the slices of some Services."""

import asyncio
from base64 import b64encode
from collections import Counter
from contextlib import asynccontextmanager

from aiohttp import web

from kube.errors import ApiError
from lab.clients.slices import SERVICE_LABEL
from lab.host.ports import LOOPBACK, free_port
from tests.faults.harness.front import https_server
from tests.support.waits import eventually


class Webhook:
    """Writes for the Services in `failing` get HTTP 500 after `delay` seconds.

    While `answering` is clear they wait, and `abandoned` counts those that were given up.
    """

    def __init__(self, failing, delay=0, operations=("CREATE", "UPDATE")):
        self.failing = {*failing, "probe"}
        self.refusals = Counter()
        self.answering = asyncio.Event()
        self.answering.set()
        self.abandoned = 0
        self._delay = delay
        self._operations = operations

    async def install(self, stage):
        return await stage.enter_async_context(self.installed(stage.plane, stage.local.name))

    @asynccontextmanager
    async def installed(self, plane, namespace):
        port, authority, api = free_port(), plane.authority, plane.api
        hook = {
            "name": "faults.clustermesh-sync.dev",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "url": f"https://{LOOPBACK}:{port}/",
                "caBundle": b64encode(authority.ca.read_bytes()).decode(),
            },
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [
                {
                    "apiGroups": ["discovery.k8s.io"],
                    "apiVersions": ["v1"],
                    "resources": ["endpointslices"],
                    "operations": ["CREATE", "UPDATE"],
                }
            ],
        }
        configuration = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": namespace},
            "webhooks": [hook],
        }
        async with https_server(self._review, port, authority.identity("server")):
            await api.create(configuration)
            try:
                await eventually(lambda: self._is_in_force(api, namespace))
                yield self
            finally:
                await api.delete(configuration)

    async def _is_in_force(self, api, namespace):
        path = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices?dryRun=All"
        metadata = {"name": "probe", "labels": {SERVICE_LABEL: "probe"}}
        try:
            await api.request("POST", path, {"metadata": metadata, "addressType": "IPv4"})
        except ApiError:
            return self.refusals.pop("probe", 0)
        return False

    async def _review(self, request):
        review = await request.json()
        asked = review.pop("request")
        service = asked["object"]["metadata"]["labels"][SERVICE_LABEL]
        applies = service == "probe" or asked["operation"] in self._operations
        verdict = {"uid": asked["uid"], "allowed": not (applies and service in self.failing)}
        if not verdict["allowed"]:
            try:
                await asyncio.sleep(self._delay)
                await self.answering.wait()
            except asyncio.CancelledError:
                self.abandoned += 1
                raise
            self.refusals[service] += 1
            verdict["status"] = {"code": 500, "message": "out of order"}
        return web.json_response({**review, "response": verdict})
