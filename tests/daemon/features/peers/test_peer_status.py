"""What a Peer's status, `status`, `explain` and `doctor` say."""

import json
from datetime import timedelta

from clustermesh.formats.member import PeerView, member_key
from clustermesh.peers.authority import fingerprint, issue, new_authority
from lab.host.ports import LOOPBACK, free_port
from tests.support.clients import Kubectl, account_with, command
from tests.support.debug_api import data, until_exit, until_verdict
from tests.support.mesh.remote_members import DAY, named
from tests.support.waits import eventually, stays

FEATURES = ["sync", "guard", "steering", "status", "events", "peers", "identity"]


async def doctor(home, *flags, timeout="30s"):
    kubeconfig = f"--kubeconfig={home.plane.kubeconfig}"
    flags = f"--timeout={timeout}", "-ojson", *flags
    ran = await command("doctor", kubeconfig, home.flags[1], *flags)
    return json.loads(ran.out)


async def test_the_status_follows_the_member_record_and_is_written_only_on_a_change(home):
    shop, api = home.namespace, home.api
    west, north = await home.remote("west", 2), await home.remote("north", 3)
    await west.put(shop.name, "db", ["10.2.0.1", "10.3.0.1"])
    await shop.service("db")
    _, kubeconfig = await account_with(home.plane, FEATURES)
    daemon = await home.daemon(kubeconfig=kubeconfig)
    own = {"clusterID": 1, "ca": home.authority.certificate_pem.decode()}
    await home.apply(north, "here", **own, podCIDRs=["10.1.0.0/16"])
    await home.apply(west, podCIDRs=["10.2.0.0/16"])
    await home.until("west", "Connected", "True", "Connected")
    await home.until("west", "Mutual", "Unknown", "NoMemberRecord")
    await home.until("here", "Accepted", "True", "OwnCluster")
    assert north.connections == 0

    ours = fingerprint(home.authority.certificate)
    seen = {"here": PeerView("connecting", (ours,)), "north": PeerView()}
    await west.put_member(version="9.1", endpoints=(west.endpoint,), peers=seen)
    assert "describe peer here" in await home.until("west", "Mutual", "False", "NotReadThere")
    seen["here"] = PeerView("ready", (ours,))
    await west.put_member(version="9.1", endpoints=(west.endpoint,), peers=seen)
    await home.until("west", "Mutual", "True", "Mutual")
    status = await home.status("west")
    assert [status[key] for key in ("version", "peers", "trusts")] == ["9.1", [*seen], [ours]]
    row = (await Kubectl(home.plane)("get", "peer", "west")).splitlines()[1].split()
    assert " ".join(row[:-1]) == f"west 2 {west.endpoint} True ready Connected True not probed 9.1"
    report = await doctor(home)
    assert (report["peers"]["west"][-1]["check"], report["peers"]["west"][-1]["cause"]) == (
        "pods",
        "ProbesOff",
    )
    rows = [*report["local"], *report["peers"].pop("west")]
    # This daemon is in no Pod, so doctor cannot ask it.
    causes = [row["cause"] for row in rows if row["result"] != "ok"]
    assert (causes, report["peers"]) == (["NotChecked"], {})

    async def version():
        return (await api.get(named("west")))["metadata"]["resourceVersion"]

    before = await version()
    await daemon.kill()
    daemon = await home.daemon(kubeconfig=kubeconfig)
    await until_exit(daemon, 0, "status")
    await stays(version, before)

    await west.put_member(endpoints=("192.0.2.9:2379",), peers=seen)
    message = await home.until("west", "Connected", "True", "EndpointsChanged")
    assert f"192.0.2.9:2379, without {west.endpoint}" in message
    assert "EndpointsChanged" in str((await data(daemon, "status"))["findings"])
    await west.etcd.admin.put(member_key("west"), b'{"version": "\x1b[2J"}')
    await home.until("west", "Mutual", "Unknown", "NoMemberRecord")
    assert "trusts" not in await home.status("west")

    # North's range is new, so west's endpoint in it stays. West may add none there, or in ours.
    await shop.wait_for("db", ["10.2.0.1", "10.3.0.1"])
    await home.apply(north, podCIDRs=["10.3.0.0/16"])
    await home.until("north", "Connected", "True", "Connected")
    await west.put(shop.name, "db", ["10.1.0.1", "10.2.0.2", "10.3.0.1", "10.3.0.2"])
    await shop.wait_for("db", ["10.2.0.2", "10.3.0.1"])
    answer = await until_verdict(daemon, f"{shop.name}/db", "InForeignPodCIDR", "--cluster=west")
    assert "10.3.0.2 (it lies in 10.3.0.0/16, a range of north)" in answer["verdict"]["detail"]
    await api.delete(named("north"))
    await shop.wait_for("db", ["10.2.0.2", "10.3.0.1", "10.3.0.2"])
    assert not daemon.logs(level="error")


async def test_each_failure_to_connect_has_its_own_cause_and_a_fix_without_cilium(home, scene):
    names = "closed", "silent", "unready", "posing", "renewed", "wary", "late"
    remotes = {name: await home.remote(name, n) for n, name in enumerate(names, 2)}
    silent = await scene.relay(remotes["silent"].port)
    await silent.silence()
    remotes["closed"].endpoint = f"{LOOPBACK}:{free_port()}"
    remotes["silent"].endpoint = f"{LOOPBACK}:{silent.port}"
    remotes["unready"].listener.set_serving(False)
    # Another Peer's CA has signed a certificate with its name, and its records are in that etcd.
    remotes["posing"].certificate = issue(remotes["wary"].authority, "posing", DAY)
    remotes["renewed"].certificate = issue(new_authority("renewed", DAY), "renewed", DAY)
    remotes["wary"].listener.set_peers({"here": [new_authority("here", DAY).certificate]})
    remotes["late"].certificate = issue(remotes["late"].authority, "late", -timedelta(minutes=5))
    for remote in remotes.values():
        await home.apply(remote)
    await home.namespace.service("db")
    daemon = await home.daemon()
    expected = {
        "closed": ("PortClosed", "the port in spec.endpoints"),
        "silent": ("Unreachable", "firewalls"),
        "unready": ("NoHandshake", "no exporter in unready"),
        "posing": ("ServerNotTrusted", "another cluster has that address"),
        "renewed": ("ServerNotTrusted", "an old CA of renewed"),
        "wary": ("ClientCertificateRejected", "an old CA of ours"),
        "late": ("CertificateExpired", "clocks"),
    }
    for name, (reason, advice) in expected.items():
        assert advice in await home.until(name, "Connected", "False", reason)
    # The silent peer takes the whole timeout, and the others must not on a busy machine.
    status, report = await data(daemon, "status"), await doctor(home, timeout="6s")
    explained = await data(daemon, "explain", f"{home.namespace.name}/db")
    problems = {each["name"]: each["problem"] for each in status["clusters"]}
    steps = {each["cluster"]: each for each in explained["steps"] if each["topic"] == "connected"}
    for name, (reason, advice) in expected.items():
        for found in (problems[name], steps[name]):
            assert (found["reason"], advice in found["fix"]) == (reason, True)
        last = [each for each in report["peers"][name] if each["check"] != "pods"][-1]
        assert (last["result"], last["cause"], advice in last["fix"]) == ("failed", reason, True)
    assert "clustermesh-apiserver" not in json.dumps([status, report["peers"], steps])

    # A CA that is added takes effect, and so does one that is taken away from a live connection.
    renewed = remotes["renewed"]
    old, renewed.authority = renewed.authority, new_authority("renewed", DAY)
    renewed.certificate = issue(renewed.authority, "renewed", DAY)
    await home.apply(renewed, ca=(old.certificate_pem + renewed.authority.certificate_pem).decode())
    await home.until("renewed", "Connected", "True", "Connected")
    await home.apply(renewed, ca=old.certificate_pem.decode())
    await home.until("renewed", "Connected", "False", "ServerNotTrusted")
    await eventually(lambda: renewed.connections, 0)

    ran = await command("undrain", "closed", f"--kubeconfig={home.plane.kubeconfig}")
    assert (ran.status, ran.err) == (0, "")


async def test_a_missing_right_to_the_ca_is_named(home):
    await home.apply(await home.remote("west", 2))
    account, kubeconfig = await account_with(home.plane, FEATURES, without=[("list", "secrets")])
    await home.daemon(kubeconfig=kubeconfig)
    message = await home.until("west", "Connected", "False", "NoOwnCertificate")
    assert "secrets" in message
    assert "forbidden" in message
    rows = (await doctor(home, f"--service-account={account}"))["local"]
    assert (
        "may not list secrets" in next(r for r in rows if r["check"] == "rbac: identity")["detail"]
    )
