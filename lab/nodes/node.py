"""A node's namespaces: its own network, mounts, processes, host name and control groups.

One sleeping process holds them. When it dies, the kernel ends every Pod and drops every mount.
"""

import os
import shlex
import signal
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lab.host.process import Process, output_of
from lab.nodes import cgroups
from lab.nodes.machine import PRIVATE_FOLDERS, Programs

# The kubelet requires these sysctls, but they apply to the whole machine. So files with these
# values are mounted over them in the node.
_KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
_UNSHARE = ("--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc")


class _Forked(Process):
    """A process run through `nsenter` or `unshare`. SIGTERM and SIGKILL go to the forked child."""

    def send(self, number: signal.Signals) -> None:
        # Signal the child. If the parent died first, the node could not end until the machine's
        # init had reaped the child.
        if number in (signal.SIGTERM, signal.SIGKILL) and self.running:
            with suppress(OSError, ValueError):  # It is not yet forked, or has just ended.
                child = int(Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text())
                return os.kill(child, number)
        return super().send(number)


@dataclass(frozen=True)
class Node:
    """A running node, on which commands and processes can be started."""

    name: str
    directory: Path
    programs: Programs
    holder: Process
    groups: Sequence[Path]

    @property
    def network(self) -> str:
        """The path of the node's network namespace."""
        return f"/proc/{self.holder.pid}/ns/net"

    async def run(self, *argv: str | Path, stdin: str = "") -> str:
        """Runs a command on the node, such as `nft list ruleset`, and returns its output."""
        return await output_of(*self._enter(), *argv, stdin=stdin, env=self.programs.env)

    def process(self, program: Path, *arguments: str) -> Process:
        """Returns an unstarted Process that runs `program` on the node. It cannot be frozen."""
        argv = [*self._enter(), str(program), *arguments]
        log = self.directory / f"{program.name}.log"
        return _Forked(program.name, argv, log, self.programs.env)

    def _enter(self) -> list[str]:
        pid = self.holder.pid
        return [
            *_joining(group / cgroups.DAEMONS for group in self.groups),
            *("nsenter", f"--target={pid}", "--net", "--mount", "--uts", "--ipc", "--cgroup"),
            f"--pid=/proc/{pid}/ns/pid_for_children",
            # nsenter forks, and its child would outlive it.
            *("setpriv", "--pdeathsig=KILL"),
        ]


@asynccontextmanager
async def running_node(name: str, directory: Path, programs: Programs) -> AsyncIterator[Node]:
    """Creates a node's namespaces and cgroups. It starts empty, with only a loopback network."""
    trees = cgroups.hierarchies()
    directory.mkdir(parents=True, exist_ok=True)
    script = directory / "boot.sh"
    script.write_text("\n".join(_boot(name, trees)) + "\n")
    async with cgroups.node_groups(trees, name) as groups:
        argv = [
            # A cgroup namespace has its root at the group that its maker is in.
            *(*_joining(groups), "unshare", "--cgroup"),
            *(*_joining(group / cgroups.DAEMONS for group in groups), "unshare", *_UNSHARE),
            *("sh", "-e", str(script)),
        ]
        log = directory / "node.log"
        async with _Forked(f"the node {name}", argv, log, programs.env) as holder:
            await holder.until(lambda: "booted" in holder.output(), "it had booted")
            yield Node(name, directory, programs, holder, groups)


def _joining(groups: Iterable[Path]) -> list[str]:
    steps = [f"echo $$ > {shlex.quote(str(group / 'cgroup.procs'))}" for group in groups]
    return ["sh", "-ec", "; ".join([*steps, 'exec "$@"']), "sh"]


def _boot(name: str, trees: Sequence[cgroups.Hierarchy]) -> Iterable[str]:
    yield f"echo {name} > /proc/sys/kernel/hostname"
    yield "echo 1 > /proc/sys/net/ipv4/ip_forward"
    # A node sends a client that reuses an unanswered connection's port to the same dead Pod, by
    # default for two minutes. The lab's client gives up after 5 s, so no failure is hidden.
    timeout = "/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_syn_sent"
    yield f"test ! -e {timeout} || echo 5 > {timeout}"
    yield "ip link set lo up"
    for folder in PRIVATE_FOLDERS:
        yield f"mount -t tmpfs -o mode=755 tmpfs {folder}"
    for index, (setting, value) in enumerate(_KERNEL_SETTINGS.items()):
        yield f"echo {value} > /run/sysctl-{index}"
        yield f"mount --bind /run/sysctl-{index} /proc/sys/{setting}"
    # The kubelet reads every mount that is listed, and the machine's groups are not the node's.
    yield f"umount --recursive --lazy {cgroups.ROOT}"
    yield "mount -t sysfs -o ro sysfs /sys"
    if trees[0].controllers:
        yield f"mount -t tmpfs tmpfs {cgroups.ROOT}"
        for tree in trees:
            yield f"mkdir {tree.mount}"
            yield f"mount -t cgroup -o {tree.controllers} cgroup {tree.mount}"
    else:
        yield f"mount -t cgroup2 cgroup2 {cgroups.ROOT}"
        yield f"cd {cgroups.ROOT}"
        yield "sed 's/[a-z_]\\+/+&/g' cgroup.controllers > cgroup.subtree_control"
    yield "mount --make-rshared /"
    yield "echo booted"
    # With this signal ignored, the kernel reaps containerd's shims for the first process.
    yield "exec env --ignore-signal=CHLD sleep infinity"
