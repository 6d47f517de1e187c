"""Private network and mount namespaces, which stand in for separate machines."""

import os
from pathlib import Path

import pytest

from .processes import require, run, wait_until


def on_tmpfs(folder, size):
    """A prefix for a command that is to see a small, empty disk of its own at ``folder``."""
    require("unshare")
    mount = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder]
    if run(*prefix, "true", check=False).returncode:
        pytest.skip("mounting a tmpfs is not permitted")
    return prefix


class Machine:
    """Has only a loopback interface until it is plugged in. ``shell`` prefixes its commands."""

    def __init__(self, processes):
        require("ip", "nsenter", "unshare")
        if os.geteuid() or run("unshare", "--net", "true", check=False).returncode:
            pytest.skip("creating network namespaces is not permitted")
        self.pid = processes.start("machine", "unshare", "--net", "sleep", "infinity").pid
        ours, its = Path("/proc/self/ns/net"), Path(f"/proc/{self.pid}/ns/net")
        wait_until(lambda: its.readlink() != ours.readlink(), "a network namespace")
        self.shell = ["nsenter", f"--net={its}"]
        self.ip("link set dev lo up")

    def ip(self, words):
        run(*self.shell, "ip", *words.split())

    def add_switch(self, address):
        self.ip("link add name switch type bridge")
        self.ip(f"address add {address}/24 dev switch")
        self.ip("link set dev switch up")

    def plug_into(self, hub, address):
        hub.ip(f"link add name to{self.pid} type veth peer name eth0 netns {self.pid}")
        hub.ip(f"link set dev to{self.pid} master switch up")
        self.ip(f"address add {address}/24 dev eth0")
        self.ip("link set dev eth0 up")
