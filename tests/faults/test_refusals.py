"""An apiserver that is up, but slow or unwilling: priority levels, webhooks, quotas, policies."""

import asyncio
import itertools
import json
from base64 import b64encode

from aiohttp import web

from kube.errors import ApiError
from lab.clients.slices import CLUSTER_LABEL
from lab.host.ports import LOOPBACK, free_port
from tests.faults.harness.front import Front, https_server
from tests.faults.harness.scenario import scenario
from tests.faults.harness.stage import A, B, C
from tests.support.admission import SLICE, full_quota
from tests.support.clients import command
from tests.support.waits import eventually, stays

ADMISSION = "admissionregistration.k8s.io/v1"
SLICE_RULE = {
    "apiGroups": ["discovery.k8s.io"],
    "apiVersions": ["v1"],
    "resources": ["endpointslices"],
}


def backends(count, block=2):
    return sorted(f"10.{block}.{number // 250}.{number % 250 + 1}" for number in range(count))


async def explain_text(daemon, namespace, name):
    ran = await command("explain", f"{namespace}/{name}", f"--debug-address={daemon.debug_address}")
    return ran.out


async def install(stage, kind, api_version, **body):
    metadata = {"name": stage.local.name}
    obj = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}
    created = await stage.plane.api.create(obj)
    stage.push_async_callback(stage.plane.api.delete, created)
    return created


async def try_slice(stage, address=A):
    """The slice as the apiserver would store it, or why it would not."""
    path = f"/apis/discovery.k8s.io/v1/namespaces/{stage.local.name}/endpointslices?dryRun=All"
    body = {"metadata": {"name": "probe"}, "addressType": "IPv4"}
    try:
        return await stage.plane.api.request(
            "POST", path, {**body, "endpoints": [{"addresses": [address]}]}
        )
    except ApiError as error:
        return str(error)


async def mutating_webhook(stage, patch_for, **options):
    """`patch_for` is a coroutine function from a slice to a JSON patch."""
    seen = asyncio.Event()

    async def review(request):
        body = await request.json()
        asked = body.pop("request")
        verdict = {"uid": asked["uid"], "allowed": True}
        if asked["dryRun"]:
            seen.set()
        elif patch := await patch_for(asked["object"]):
            verdict |= {
                "patchType": "JSONPatch",
                "patch": b64encode(json.dumps(patch).encode()).decode(),
            }
        return web.json_response({**body, "response": verdict})

    port, authority = free_port(), stage.plane.authority
    await stage.enter_async_context(https_server(review, port, authority.identity("server")))
    hook = {
        "name": "mutate.clustermesh-sync.dev",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "url": f"https://{LOOPBACK}:{port}/",
            "caBundle": b64encode(authority.ca.read_bytes()).decode(),
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": stage.local.name}},
        "rules": [{**SLICE_RULE, "operations": ["CREATE", "UPDATE"]}],
        **options,
    }
    await install(stage, "MutatingWebhookConfiguration", ADMISSION, webhooks=[hook])

    async def in_force():
        await try_slice(stage)
        return seen.is_set()

    await eventually(in_force, period=0.2)


@scenario
async def test_three_seats_that_reject_are_shared_with_the_lease_and_seldom_overrun(stage):
    plane = await stage.control_plane(
        flags=["--max-requests-inflight=200", "--max-mutating-requests-inflight=48"]
    )
    async with type(stage)(stage.directory / "own", plane) as own:
        await own.open()
        name, flow = own.local.name, "flowcontrol.apiserver.k8s.io/v1"
        # The built-in levels have 245 shares, so of 248 seats these are three.
        limited = {
            "nominalConcurrencyShares": 3,
            "borrowingLimitPercent": 0,
            "lendablePercent": 0,
            "limitResponse": {"type": "Reject"},
        }
        spec = {"type": "Limited", "limited": limited}
        await install(own, "PriorityLevelConfiguration", flow, spec=spec)
        east = await own.remote()
        daemon = await own.start(elect=True)
        await east.synced()
        rule = {
            "subjects": [{"kind": "Group", "group": {"name": f"system:serviceaccounts:{name}"}}],
            "resourceRules": [
                {key: ["*"] for key in ("verbs", "apiGroups", "resources", "namespaces")}
            ],
        }
        level = {"name": name}
        spec = {"priorityLevelConfiguration": level, "matchingPrecedence": 2, "rules": [rule]}
        schema = await install(own, "FlowSchema", flow, spec=spec)
        names = [f"new-{number}" for number in range(200)]
        for each in names:
            await own.local.service(each)
        assert (await plane.api.get(schema))["status"]["conditions"]

        records = {east.key(each): json.dumps(east.peer.record(name, each, [C])) for each in names}
        await east.etcd.admin.put_many({key: text.encode() for key, text in records.items()})
        await eventually(lambda: len(own.watch.slices), 202)
        statuses = [each.status for each in daemon.front.writes()]
        assert 0 < statuses.count(429) < 100
        assert not daemon.logs("lost the Lease")


@scenario
async def test_a_write_outlasts_a_webhook_that_hangs_and_fails_open(stage):
    await mutating_webhook(stage, lambda _: asyncio.Event().wait(), failurePolicy="Ignore")
    east = await stage.remote()
    daemon = await stage.start()
    await east.synced()
    assert not daemon.logs("sync failed")
    # A busy machine may answer late enough for a resend, but none comes in the webhook's 10 s.
    sent = {}
    for write in daemon.front.writes():
        sent.setdefault(write.body, []).append(write.time)
    assert len(sent) == 2
    assert all(again > first + 10 for first, *rest in sent.values() for again in rest)


@scenario
async def test_a_write_that_is_sent_again_behind_a_very_slow_webhook_lands_once(stage):
    await mutating_webhook(stage, lambda _: asyncio.sleep(16), timeoutSeconds=30)
    east = await stage.remote()
    daemon = await stage.start()
    await east.synced()
    await stays(east.changes, 2)
    assert not daemon.logs("sync failed")


@scenario
async def test_a_full_quota_keeps_no_dead_endpoint_and_is_named(stage):
    east = await stage.remote()
    old, new = backends(200), backends(201, block=3)
    await east.put("db", *old)
    daemon = await stage.start()
    await east.shows(old, [B])
    quota = await full_quota(stage.plane.api, stage.local.name, SLICE, 3)

    await east.put("db", *new)
    await eventually(lambda: len(set(east.shown()[0]) & set(new)), 200)
    assert len(east.shown()[0]) == 200
    await daemon.wait_for_log("sync failed")
    assert "exceeded quota: full" in await explain_text(daemon, stage.local.name, "db")

    await stage.plane.api.delete(quota)
    await east.shows(new, [B])


@scenario
async def test_an_endpoint_that_cannot_move_stays_while_a_dead_one_beside_it_goes(stage):
    east = await stage.remote()
    await east.put("db", A, B, C)
    await stage.start()
    await east.shows([A, B, C], [B])
    await full_quota(stage.plane.api, stage.local.name, SLICE, 2)

    record = east.peer.record(east.namespace, "db", [A, B])
    record["backends"][B] = {"http": {"Protocol": "TCP", "Port": 9090}}
    await east.peer.put_raw(east.key("db"), json.dumps(record).encode())
    await east.shows([A, B], [B])
    assert stage.watch.never_lost("db", B)


@scenario
async def test_a_policy_that_refuses_an_address_or_a_delete_keeps_no_dead_endpoint(stage):
    east = await stage.remote()
    await east.put("db", A, B)
    daemon = await stage.start()
    await east.shows([A, B], [B])
    allowed = f"object != null && object.endpoints.all(e, e.addresses[0] != '{C}')"
    match = {
        "resourceRules": [{**SLICE_RULE, "operations": ["*"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": stage.local.name}},
    }
    rule = {"expression": f"(object != null && !has(object.endpoints)) || ({allowed})"}
    spec = {"matchConstraints": match, "validations": [rule], "failurePolicy": "Ignore"}
    await install(stage, "ValidatingAdmissionPolicy", ADMISSION, spec=spec)
    spec = {"policyName": stage.local.name, "validationActions": ["Deny"]}
    binding = await install(stage, "ValidatingAdmissionPolicyBinding", ADMISSION, spec=spec)

    async def refuses():
        return "denied" in await try_slice(stage, C)

    await eventually(refuses, period=0.2)
    await east.put("db", A, C)
    await east.delete("web")
    await east.shows([A], [])
    await daemon.wait_for_log("sync failed", key=[stage.local.name, "db", east.name])
    assert "ValidatingAdmissionPolicy" in await explain_text(daemon, stage.local.name, "db")

    await stage.plane.api.delete(binding)
    await east.shows([A, C], [])
    await eventually(lambda: east.slices("web"), [])


@scenario
async def test_what_a_webhook_adds_is_kept_and_causes_no_write(stage):
    async def add(_):
        return [{"op": "add", "path": "/metadata/labels/audited", "value": "yes"}]

    await mutating_webhook(stage, add)
    await stage.plane.api.patch(stage.services["db"], {"metadata": {"labels": {"team": "a"}}})
    east, many = await stage.remote(), backends(5000)
    await east.delete("web")
    await east.put("db", *many)
    daemon = await stage.start("--resync-period=1s")
    await east.shows(many, [])
    await stays(east.writes, 50)

    many = sorted([C, *many[1:]])
    await east.put("db", *many)
    await east.shows(many, [])
    await stays(east.writes, 51)
    await daemon.stop()

    daemon = await stage.start("--resync-period=1s")
    await eventually(lambda: syncs(daemon, at_least=3))
    assert east.writes() == 0
    await daemon.stop()

    # A label that we copied is ours to remove, even if it left the Service while we were away.
    await stage.plane.api.patch(stage.services["db"], {"metadata": {"labels": {"team": None}}})
    await stage.start()

    def labels():
        return {
            tuple(map(s["metadata"]["labels"].get, ("team", "audited"))) for s in east.slices("db")
        }

    await eventually(labels, {(None, "yes")})


async def syncs(daemon, at_least):
    return (await daemon.metric("clustermesh_sync_endpoint_slice_syncs") or 0) >= at_least


@scenario
async def test_details_that_a_webhook_adds_to_endpoints_cost_one_write_after_a_listing(stage):
    async def add(_):
        return [{"op": "add", "path": "/endpoints/0/nodeName", "value": "gateway"}]

    await mutating_webhook(stage, add)
    east = await stage.remote()
    daemon = await stage.start("--resync-period=1s")
    await east.synced()
    await eventually(lambda: syncs(daemon, at_least=8))
    assert east.slices("db")[0]["endpoints"][0]["nodeName"] == "gateway"
    assert east.writes() <= 4  # two creates, which the leader's listing may follow
    await daemon.stop()

    daemon = await stage.start("--resync-period=1s")
    await eventually(lambda: syncs(daemon, at_least=12))
    assert east.writes() <= 4  # one for each slice at the start, and one after that listing

    # A watch that ends at once is followed by a listing. Five edits in a minute would be a fight.
    await eventually(lambda: daemon.front.end_watches() or east.writes() >= 14, timeout=120)
    assert not daemon.logs("backing off")


@scenario
async def test_a_live_change_goes_between_the_writes_of_a_new_peers_large_services(stage):
    east = await stage.remote()
    names = [f"large-{number}" for number in range(16)]
    for name in names:
        await stage.local.service(name)
    daemon = await stage.start("--clustermesh-endpoints-per-slice=2", relay=True)
    await east.synced()
    await daemon.relay.delay(0.2)
    west = await stage.peer("west", configure=False)
    for name in names:
        await west.put(stage.local.name, name, backends(100))
    west.configure(stage.config)

    def sent():
        bodies = (json.loads(each.body) for each in daemon.front.writes())
        return [body["metadata"]["labels"][CLUSTER_LABEL] for body in bodies]

    await eventually(lambda: sent().count("west") >= 32)
    await east.put("db", A, C)
    before = len(sent())
    await east.shows([A, C], [B])
    # Each of the 16 has 50 writes to make.
    assert sent().index(east.name, 2) - before < 16 * 10


@scenario
async def test_listings_that_keep_failing_back_off(stage):
    await stage.revoke()
    front = await stage.enter_async_context(Front(stage.plane, stage.local.name).serving())
    kubeconfig = stage.plane.kubeconfig_for(stage.token, port=front.port)
    await stage.daemon(kubeconfig=kubeconfig, ready=False)

    def tries():
        return [each.time for each in front.exchanges if each.path.endswith("/services")]

    await eventually(lambda: len(tries()) >= 7, period=0.5)
    gaps = [later - earlier for earlier, later in itertools.pairwise(tries())]
    assert min(gaps[4:6]) > 3
    assert min(gaps[:2]) < min(gaps[4:6]) / 2
