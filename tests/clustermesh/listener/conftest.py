"""A listener in front of a real etcd on a Unix socket, and the clients of its tests."""

import asyncio
import ssl
from contextlib import AsyncExitStack
from datetime import timedelta

import grpc
import pytest

from clustermesh.etcd import connect
from clustermesh.listener.server import Listener
from clustermesh.peers.authority import SERVER_NAME, issue, new_authority
from clustermesh.peers.config_file import read_config
from clustermesh.peers.etcd_config import EtcdConfig, Target
from clustermesh.peers.tls import Credentials
from daemon.features.member.etcd_files import CLIENT_FILE, SERVER_FILE, write_files
from lab.host.files import scratch_directory
from lab.host.ports import LOOPBACK, free_port
from lab.servers.socket_etcd import socket_etcd
from lab.waiting import background

DAY = timedelta(days=1)


class Site:
    """The listener of east, whose peers are west and north. `admin` goes straight to etcd."""

    def __init__(self, admin, directory, stack):
        self.admin, self.port = admin, free_port()
        self.cas = {name: new_authority(name, DAY) for name in ("east", "west", "north")}
        self.own = self.certificate("east")
        self.listener = Listener(admin.target.address, lambda: self.own)
        self.stats = self.listener.stats
        self.trust("west", "north")
        self.listener.set_serving(True)
        self._directory, self._stack = directory, stack

    def certificate(self, cluster, lifetime=DAY):
        return issue(self.cas[cluster], cluster, lifetime)

    def trust(self, *names):
        self.listener.set_peers({name: [self.cas[name].certificate] for name in names})

    def refusals(self):
        return {reason: count for reason, count in self.stats.refusals.items() if count}

    def config(self, pair=None, chain=b""):
        """How our reader connects with that key pair, by default one of west's."""
        pair = pair or self.certificate("west")
        folder = self._directory / str(pair.certificate.serial_number)
        folder.mkdir(exist_ok=True)
        files = Credentials(folder / "cert", folder / "key", folder / "ca")
        pems = pair.certificate_pem + chain, pair.key_pem, self.cas["east"].certificate_pem
        for file, pem in zip(files, pems, strict=True):
            file.write_bytes(pem)
        return EtcdConfig((Target(SERVER_NAME, self.port, True, LOOPBACK),), files)

    async def reader(self, pair=None):
        return await self._stack.enter_async_context(connect(self.config(pair)))

    async def channel(self):
        credentials = grpc.ssl_channel_credentials(*self.config().credentials.read())
        options = [("grpc.ssl_target_name_override", SERVER_NAME), ("grpc.enable_http_proxy", 0)]
        channel = grpc.aio.secure_channel(f"{LOOPBACK}:{self.port}", credentials, options)
        return await self._stack.enter_async_context(channel)

    async def tls(self, pair=None, chain=b""):
        """A TLS connection on which nothing has been sent."""
        files = self.config(pair, chain).credentials
        context = ssl.create_default_context(cafile=files.ca)
        context.load_cert_chain(files.cert, files.key)
        return await self.tcp(ssl=context, server_hostname=SERVER_NAME)

    async def tcp(self, **options):
        reader, writer = await asyncio.open_connection(LOOPBACK, self.port, **options)
        self._stack.callback(lambda: writer.transport.abort())  # a writer closes when it is freed
        return reader, writer


@pytest.fixture(scope="module")
async def admin(tmp_path_factory):
    log = tmp_path_factory.mktemp("etcd") / "etcd.log"
    with scratch_directory(in_memory=True) as directory:
        write_files(directory, 64)
        config = read_config(directory / CLIENT_FILE, allow_socket=True)
        async with socket_etcd(directory / SERVER_FILE, config, log), connect(config) as connection:
            yield connection


@pytest.fixture
async def site(admin, tmp_path):
    async with AsyncExitStack() as stack:
        site = Site(admin, tmp_path, stack)
        await stack.enter_async_context(background(site.listener.run(LOOPBACK, site.port)))
        await site.listener.listening.wait()
        yield site
