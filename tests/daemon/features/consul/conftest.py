import os

import pytest

from tests.support.consul_agent import Agent


@pytest.fixture
async def agent(scene):
    return await Agent.within(scene)


@pytest.fixture
def start_publisher(agent, namespace, start_daemon):
    """Starts a daemon that publishes the test's namespace to `agent`."""

    async def start(*flags, **options):
        options.setdefault("env", {"CONSUL_HTTP_TOKEN": agent.token})
        ours = f"--consul-address={agent.address}", f"--consul-allow-namespaces={namespace.name}"
        return await start_daemon(*ours, *flags, **options)

    return start


@pytest.fixture(autouse=True)
def _no_ambient_consul(monkeypatch):
    for name in [name for name in os.environ if name.startswith("CONSUL_")]:
        monkeypatch.delenv(name)
