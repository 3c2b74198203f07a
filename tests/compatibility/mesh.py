"""A small mesh with every feature on, which any version can be started in.

One apiserver plays every cluster. The daemon imports `east`, which an exporter fills from that
apiserver, and `north`, which stands in for Cilium. It also mirrors, and publishes to Consul.
"""

import yaml

from lab.clients import objects
from lab.clients.slices import MANAGER, MANAGER_LABEL, SLICES
from lab.servers.daemons import Daemon, Exporter
from lab.servers.peer_files import peer_file
from tests.support.clients import status_objects
from tests.support.consul_agent import Agent
from tests.support.exporting import HEARTBEAT, endpoint_slice
from tests.support.waits import eventually

NAMESPACE = "shop"
MIRROR = "endpointslice-mirror.clustermesh-sync.dev"
# cluster: (ID, --format). Both are written to one etcd.
EXPORTERS = {"east": (1, "both"), "south": (2, "services")}


def endpoints(name, address, not_ready=()):
    subset = {
        "addresses": [{"ip": address, "hostname": "primary"}],
        "notReadyAddresses": [{"ip": each} for each in not_ready],
        "ports": [{"name": "http", "port": 8080}],
    }
    metadata = {"labels": {"team": "data"}, "annotations": {"owner": "data"}}
    return {
        "apiVersion": "v1",
        "kind": "Endpoints",
        "metadata": {"namespace": NAMESPACE, "name": name, **metadata},
        "subsets": [subset],
    }


class Mesh:
    @classmethod
    async def create(cls, scene, plane, release):
        mesh = cls()
        mesh.scene, mesh.plane, mesh.api = scene, plane, plane.api
        mesh.namespace = await scene.namespace(plane, NAMESPACE)
        # Helm never upgrades a CRD, so today's daemon has to work with the release's.
        for path in (release.chart / "crds").iterdir():
            await mesh.api.create(yaml.safe_load(path.read_text()))
        mesh.consul = await Agent.within(scene)
        mesh.etcd = await scene.mesh_etcd("east", heartbeat=False)
        scene.config.add("east", mesh.etcd.endpoints, mesh.etcd.identity("remote"))
        mesh.north = await scene.peer("north")
        await mesh._add_services()
        mesh._write_credentials()
        return mesh

    async def _add_services(self):
        await self.namespace.service("db", labels={"team": "data"})
        local = endpoint_slice(NAMESPACE, "db", "db-a", ["10.1.0.1", "10.1.0.2"])
        local["endpoints"][0] |= {"hostname": "db-0", "zone": "a", "conditions": {"ready": True}}
        local["endpoints"][1]["conditions"] = {"ready": False, "serving": True, "terminating": True}
        await self.api.create(local)
        await self.north.put(
            NAMESPACE,
            "db",
            ["10.2.0.1", "10.2.0.2", "10.2.0.3"],
            hostnames={"10.2.0.1": "db-1"},
            zones={"10.2.0.1": "b"},
            hints={"10.2.0.1": ["b"]},
        )
        consul = {"service-name": "storefront", "service-tags": "blue,v2", "service-port": "http"}
        annotations = {f"consul.hashicorp.com/{key}": value for key, value in consul.items()}
        await self.namespace.service("web", headless=False, annotations=annotations)
        # The loopback address is dropped, and the next record is rejected.
        await self.north.put(NAMESPACE, "web", ["10.2.1.1", "127.0.0.1"])
        await self.north.put_raw(self.north.key(NAMESPACE, "broken"), b"{")
        await self.namespace.service("outside")
        await self.api.create(endpoints("outside", "192.0.2.1"))
        # Not global: the first release exported a mirrored address that is not ready as if it
        # served, and an upgrade corrects such a record.
        await self.namespace.service("private", annotations={objects.GLOBAL: None})
        await self.api.create(endpoints("private", "192.0.2.8", not_ready=["192.0.2.9"]))
        await self.namespace.service("cache")
        await self.north.put(NAMESPACE, "cache", ["10.2.3.1"])

    def _write_credentials(self):
        directory = self.scene.directory
        self.etcd_config = directory / "etcd.yaml"
        self.etcd_config.write_text(peer_file(self.etcd.endpoints, self.etcd.identity("admin")))
        (directory / "token").write_text(self.consul.token)
        client = self.consul.authority.issue("client")
        # As the chart configures a pod, so `doctor` and `cleanup` find the same settings.
        self.environment = {
            "CLUSTERMESH_SYNC_CLUSTER_NAME": "local",
            "CLUSTERMESH_SYNC_CLUSTERMESH_CONFIG": str(self.scene.config.path),
            "CLUSTERMESH_SYNC_KUBECONFIG": str(self.plane.kubeconfig),
            "CLUSTERMESH_SYNC_LEASE_NAMESPACE": NAMESPACE,
            "CLUSTERMESH_SYNC_MIRROR_ENDPOINTS": "true",
            "CLUSTERMESH_SYNC_CLUSTERMESH_ENDPOINTS_PER_SLICE": "2",
            "CLUSTERMESH_SYNC_CLUSTERMESH_ENDPOINT_UPDATES_BATCH_PERIOD": "50ms",
            "CLUSTERMESH_SYNC_CONSUL_ADDRESS": f"127.0.0.1:{self.consul.ports['https']}",
            "CONSUL_HTTP_SSL": "true",
            "CONSUL_HTTP_TOKEN_FILE": str(directory / "token"),
            "CONSUL_TLS_SERVER_NAME": "server.dc1.consul",
            "CONSUL_CACERT": str(client.ca),
            "CONSUL_CLIENT_CERT": str(client.cert),
            "CONSUL_CLIENT_KEY": str(client.key),
        }

    async def start(self, installation, name):
        """Starts that version's exporters and daemon, and waits until all is synced."""
        logs, kubeconfig = self.scene.directory / name, self.plane.kubeconfig
        self.daemon = Daemon(
            logs / "daemon.log",
            config=self.scene.config.path,
            kubeconfig=kubeconfig,
            env=self.environment,
        )
        exporters = [
            Exporter(
                logs / f"{cluster}.log",
                cluster=cluster,
                cluster_id=cluster_id,
                kubeconfig=kubeconfig,
                etcd_config=self.etcd_config,
                flags=[f"--format={form}"],
            )
            for cluster, (cluster_id, form) in EXPORTERS.items()
        ]
        self.processes = [self.daemon, *exporters]
        for exporter in exporters:
            await self.scene.follow(installation.runs(exporter))
        # A daemon that reads an etcd before its exporter has written counts a failure in `status`.
        for exporter in exporters:
            await exporter.wait_for_log("published")
        await self.scene.follow(installation.runs(self.daemon))
        await self.daemon.wait_until_ready()
        await eventually(self.totals, {"db": 5, "web": 1, "outside": 1, "cache": 1})

    async def stop(self):
        """Stops them as a rollout would."""
        for process in self.processes:
            await process.stop(grace=60)

    async def totals(self):
        """The number of remote endpoints in each status object."""
        found = await status_objects(self.namespace)
        return {name: each["status"]["totalEndpoints"] for name, each in found.items()}

    async def slices(self, manager):
        return await self.api.items(*SLICES, NAMESPACE, f"{MANAGER_LABEL}={manager}")

    async def records(self):
        """All of Cilium's keys but the heartbeat."""
        entries = {kv.key.decode(): kv for kv in await self.etcd.admin.entries("cilium/")}
        return {key: kv for key, kv in entries.items() if key != HEARTBEAT}

    async def stored(self):
        """All that was written, by kind, with the revisions that any rewrite would change."""

        def by_name(items):
            return {each["metadata"]["name"]: each for each in items}

        names = set(await self.consul.call("GET", "catalog/services")) - {"consul"}
        return {
            "imported slices": by_name(await self.slices(MANAGER)),
            "mirrored slices": by_name(await self.slices(MIRROR)),
            "status objects": await status_objects(self.namespace),
            "etcd records": {
                key: (kv.mod_revision, kv.value) for key, kv in (await self.records()).items()
            },
            "Consul entries": {name: await self.consul.instances(name) for name in names},
        }

    async def add_brief_service(self):
        """Adds the Service `brief`, changes its Consul tags, and waits for it in every output."""
        service = await self.namespace.service("brief")
        await self.api.create(endpoints("brief", "192.0.2.2"))
        await self.move_brief_service(1)
        tags = {"consul.hashicorp.com/service-tags": "new"}
        await self.api.patch(service, {"metadata": {"annotations": tags}})

        async def tagged():
            instances = await self.consul.instances(f"brief-{NAMESPACE}")
            return all("new" in each["Service"]["Tags"] for each in instances)

        async def counted():
            return (await self.totals()).get("brief")

        await eventually(tagged)
        await eventually(counted, 2)

    async def move_brief_service(self, number):
        """Gives `brief` another remote and another mirrored address."""
        remote, mirrored = f"10.2.2.{number}", f"10.3.0.{number}"
        await self.north.put(NAMESPACE, "brief", [remote])
        written = endpoints("brief", mirrored)
        await self.api.patch(written, {"subsets": written["subsets"]})
        addresses = [remote, mirrored]
        await self.namespace.wait_for("brief", addresses)

        async def registered():
            # A mirrored address is there twice: as this cluster's, and as east's.
            return set(await self.consul.addresses(f"brief-{NAMESPACE}"))

        await eventually(registered, set(addresses))

    async def remove_brief_service(self):
        async def remains():
            keys = [*await self.records(), *await self.totals()]
            return [key for key in keys if "brief" in key]

        # The sources go first, since no garbage collector would remove the Service's slices.
        await self.north.delete(NAMESPACE, "brief")
        await self.api.delete(endpoints("brief", ""))
        await self.namespace.wait_for("brief", [])
        await eventually(lambda: self.consul.addresses(f"brief-{NAMESPACE}"), [])
        await self.api.delete(objects.global_service(NAMESPACE, "brief"))
        await eventually(remains, [])
