"""A real Consul agent with ACLs on, which keeps nothing across a restart."""

import json
import uuid

import aiohttp
import dns.asyncquery
import dns.message

from lab.host import tools
from lab.host.ports import LOOPBACK, free_port
from lab.host.process import Process
from lab.pki import Authority

DOCUMENTED_POLICY = """
node_prefix "clustermesh-" { policy = "write" }
service_prefix "" { policy = "write" }
"""


class Agent:
    """Its HTTPS port wants a client certificate. `token` has the policy that the docs give."""

    def __init__(self, directory):
        self.directory = directory
        self.token = str(uuid.uuid4())
        self._root = str(uuid.uuid4())
        self.ports = {name: free_port() for name in ("http", "https", "dns", "server", "serf_lan")}
        self.address = f"{LOOPBACK}:{self.ports['http']}"
        self.authority = Authority(directory / "pki", "consul")

    @classmethod
    async def within(cls, scene):
        agent = cls(scene.directory / "consul")
        server = agent.authority.issue("server", hosts=["server.dc1.consul"])
        config = {
            "node_name": "agent",
            "bind_addr": LOOPBACK,
            "client_addr": LOOPBACK,
            "ports": agent.ports | {"serf_wan": -1, "grpc": -1},
            "disable_update_check": True,
            "connect": {"enabled": False},
            "primary_datacenter": "dc1",
            "acl": {
                "enabled": True,
                "default_policy": "deny",
                "tokens": {"master": agent._root, "agent": agent._root},
            },
            "ca_file": str(server.ca),
            "cert_file": str(server.cert),
            "key_file": str(server.key),
            "verify_incoming_https": True,
        }
        path = agent.directory / "config.json"
        path.write_text(json.dumps(config))
        argv = [await tools.program("consul"), "agent", "-dev", f"-config-file={path}"]
        agent.process = Process("consul", argv, agent.directory / "log")
        await scene.enter_async_context(agent.process)
        await agent.start()
        return agent

    async def start(self):
        self.process.start()
        await self.process.until(self._has_acls, "its ACLs were ready")
        await self.new_token(DOCUMENTED_POLICY, self.token)
        # The agent's DNS reads with this token. Requests that bring none would too.
        reader = await self.new_token(
            'node_prefix "" { policy = "read" }\nservice_prefix "" { policy = "read" }'
        )
        await self.call("PUT", "agent/token/default", {"Token": reader})

    async def new_token(self, rules, secret=""):
        policy = await self.call("PUT", "acl/policy", {"Name": uuid.uuid4().hex, "Rules": rules})
        token = {"SecretID": secret or str(uuid.uuid4()), "Policies": [{"ID": policy["ID"]}]}
        return (await self.call("PUT", "acl/token", token))["SecretID"]

    async def call(self, method, path, body=None):
        url, headers = f"http://{self.address}/v1/{path}", {"X-Consul-Token": self._root}
        async with aiohttp.request(method, url, json=body, headers=headers) as response:
            text = await response.text()
            assert response.status == 200, text
            return text and json.loads(text)

    async def instances(self, name):
        """Entries with `Node`, `Service` and `Checks`, sorted by address."""
        found = await self.call("GET", f"health/service/{name}")
        return sorted(found, key=lambda each: (each["Service"]["Address"], each["Service"]["ID"]))

    async def addresses(self, name):
        return [each["Service"]["Address"] for each in await self.instances(name)]

    async def nodes(self):
        return sorted(node["Node"] for node in await self.call("GET", "catalog/nodes"))

    async def resolve(self, name, kind="A"):
        """The answer's records, sorted, and with any duplicates kept."""
        query = dns.message.make_query(f"{name}.service.consul", kind)
        answer = await dns.asyncquery.tcp(
            query, LOOPBACK, timeout=10, port=self.ports["dns"], one_rr_per_rrset=True
        )
        return sorted(record.to_text() for records in answer.answer for record in records)

    def transactions(self):
        """How many the agent has been sent, by its own log."""
        lines = self.process.output().splitlines()
        return sum("Request finished" in line and "url=/v1/txn" in line for line in lines)

    async def _has_acls(self):
        try:
            return await self.call("GET", "acl/tokens")
        except (aiohttp.ClientError, AssertionError):
            return False
