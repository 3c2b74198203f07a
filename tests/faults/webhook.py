"""An admission webhook that has the real apiserver fail the slices of some Services."""

import asyncio
from base64 import b64encode
from collections import Counter

from aiohttp import web

from kube.errors import ApiError
from lab.ports import LOOPBACK, free_port
from lab.slices import SERVICE_LABEL
from tests.faults.front import https_server
from tests.support.waits import eventually


class Webhook:
    """Writes for the Services in `failing` get HTTP 500 after `delay` seconds."""

    def __init__(self, failing, delay=0):
        self.failing = {*failing, "probe"}
        self.refusals = Counter()
        self._delay = delay

    async def install(self, stage):
        port, authority, api = free_port(), stage.plane.authority, stage.plane.api
        await stage.enter_async_context(
            https_server(self._review, port, authority.identity("server"))
        )
        hook = {
            "name": "faults.clustermesh-sync.dev",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "url": f"https://{LOOPBACK}:{port}/",
                "caBundle": b64encode(authority.ca.read_bytes()).decode(),
            },
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": stage.local.name}},
            "rules": [
                {
                    "apiGroups": ["discovery.k8s.io"],
                    "apiVersions": ["v1"],
                    "resources": ["endpointslices"],
                    "operations": ["CREATE", "UPDATE"],
                }
            ],
        }
        configuration = await api.create(
            {
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "ValidatingWebhookConfiguration",
                "metadata": {"name": stage.local.name},
                "webhooks": [hook],
            }
        )
        stage.push_async_callback(api.delete, configuration)
        await eventually(lambda: self._is_in_force(api, stage.local.name))
        return self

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
        verdict = {"uid": asked["uid"], "allowed": service not in self.failing}
        if service in self.failing:
            await asyncio.sleep(self._delay)
            self.refusals[service] += 1
            verdict["status"] = {"code": 500, "message": "out of order"}
        return web.json_response({**review, "response": verdict})
