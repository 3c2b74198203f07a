import asyncio
import selectors
from types import SimpleNamespace

import pytest

from kube.api import throttle as throttle_module
from kube.workqueue import queue as queue_module
from tests.kube.credentials.kubeconfigs import Kubeconfigs


@pytest.fixture
def configs(control_plane, tmp_path, monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return Kubeconfigs(control_plane, tmp_path, monkeypatch)


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another"
        self.now += timeout
        return []


@pytest.fixture
def run(monkeypatch):
    """Runs a coroutine on a loop whose clock jumps to the next timer."""
    selector = _JumpingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    for module in (queue_module, throttle_module):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=loop.time))
    yield loop.run_until_complete
    loop.close()
