"""A worker preload. It kills its worker once for each file in $DIE_IN, which names a stage."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from distributed import WorkerPlugin


class Die(WorkerPlugin):
    def transition(self, key, start, finish, **_):
        # "executing" is before the task's writes, and "memory" after them but before its report.
        with suppress(FileNotFoundError):
            Path(os.environ["DIE_IN"], f"{key[0].rpartition('-')[0]}.{finish}").unlink()
            os.kill(os.getpid(), signal.SIGKILL)


async def dask_setup(worker):
    await worker.plugin_add(Die(), name="die")
