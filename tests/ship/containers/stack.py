"""compose/compose.yaml, brought up by testcontainers."""

import os
import sys
from contextlib import asynccontextmanager
from subprocess import CalledProcessError

import pytest
from testcontainers.compose import DockerCompose

from lab.clusters import demo
from tests.ship.commands import ROOT, Commands, run
from tests.ship.containers.base_image import make_base_image
from tests.ship.containers.engine import find_or_start

PROJECT = "clustermesh-test"
_DIG = """
import sys, dns.message, dns.query
question = dns.message.make_query(sys.argv[1], "A")
answer = dns.query.udp(question, "127.0.0.1", port=int(sys.argv[2]), timeout=10).answer
print(*(record for records in answer for record in records))
"""


class Stack:
    def __init__(self, engine, compose, kubeconfigs, clusters):
        self.engine, self.compose = engine, compose
        self.kubeconfigs, self.clusters = kubeconfigs, clusters

    def container(self, service):
        return self.engine.client.containers.get(f"{PROJECT}-{service}-1")

    def read(self, path):
        """A file of the shared volume."""
        script = f"print(open('/lab/{path}').read())"
        return self.compose.exec_in_container(["python", "-ISc", script], "west-etcd")[0]

    def scale(self, cluster, service, replicas):
        command = self.compose.docker_compose_command()
        run(*command, "run", "--rm", "--no-deps", "-T", "demo", "scale", cluster, service, replicas)

    def imported(self, cluster, service, source=""):
        label = "multicluster.kubernetes.io/source-cluster" + (source and f"={source}")
        selector = f"-l=kubernetes.io/service-name={service},{label}"
        slices = self.clusters[cluster].get(demo.NAMESPACE, "endpointslices", selector)["items"]
        return sorted(e["addresses"][0] for found in slices for e in found["endpoints"] or ())

    def resolve(self, cluster, name):
        """Asks at the port that is published for the host."""
        port = f"16{demo.CLUSTERS[cluster].id}53"
        name += ".svc.cluster.local."
        return sorted(run(*self.engine.enter, sys.executable, "-c", _DIG, name, port).split())


@asynccontextmanager
async def running_stack(directory):
    async with find_or_start() as engine:
        kubeconfigs = directory / "kubeconfigs"
        kubeconfigs.mkdir()
        with pytest.MonkeyPatch.context() as patch:
            # Only a Linux Python can be made into an image.
            if "BASE_IMAGE" not in os.environ and sys.platform == "linux":
                patch.setenv("BASE_IMAGE", await make_base_image())
            patch.setenv("COMPOSE_PROJECT_NAME", PROJECT)
            patch.setenv("KUBECONFIG_DIRECTORY", str(kubeconfigs))
            # Ryuk's image would have to be pulled.
            patch.setenv("TESTCONTAINERS_RYUK_DISABLED", "true")
            file = ROOT / "compose" / "compose.yaml"
            compose = DockerCompose(
                file.parent, str(file), build=True, docker_command_path="docker"
            )
            clusters = {
                name: await Commands.create(directory, kubeconfigs / name, engine.enter)
                for name in demo.CLUSTERS
            }
            try:
                _start(compose)
                yield Stack(engine, compose, kubeconfigs, clusters)
            finally:
                compose.stop()


def _start(compose):
    try:
        compose.start()
    except CalledProcessError as error:
        logs = run(*compose.docker_compose_command(), "logs", "--tail=8")
        output = error.stdout[-4000:] + error.stderr[-4000:]
        pytest.fail(f"{output.decode(errors='replace')}\n{logs}", pytrace=False)
