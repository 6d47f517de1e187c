"""A scheduler and workers as separate processes on loopback, as a user would start them."""

import json
import sys

from .processes import wait_until

_LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")


class Cluster:
    def __init__(self, processes, *options):
        self.processes, self.file = processes, processes.folder / "scheduler.json"
        self._options = (*_LOOPBACK, "--scheduler-file", self.file, *options)
        self.scheduler = self._start("scheduler", "--port", 0)

    @property
    def address(self):
        wait_until(lambda: self.file.exists() and self.file.read_text().endswith("}"), "its file")
        return json.loads(self.file.read_text())["address"]

    def add_worker(self, *options, shell=(), env=None):
        before = self.processes.logs().count("Registered to")
        worker = self._start("worker", "--nthreads", 1, *options, shell=shell, env=env)
        wait_until(lambda: self.processes.logs().count("Registered to") > before, "a worker")
        return worker

    def _start(self, role, *options, shell=(), env=None):
        command = (sys.executable, "-m", f"distributed.cli.dask_{role}", *self._options, *options)
        return self.processes.start(role, *shell, *command, env=env)
