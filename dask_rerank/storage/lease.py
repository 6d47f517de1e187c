"""A lock on an object store, which passes to the next job when its holder dies.

The holder keeps rewriting one object. A newcomer watches it, and takes over only if it stays
the same for a while, so no two clocks are ever compared.
"""

import threading
import time
import uuid
from contextlib import suppress

from dask_rerank.errors import StorageError
from dask_rerank.storage.folder import Folder

EXPIRY_SECONDS = 30.0
_RENEWALS = 10  # in each expiry period


class Lease:
    def __init__(self, folder: Folder, name: str) -> None:
        self._folder, self._name = folder, name
        self._token = uuid.uuid4().hex.encode()
        self._released = threading.Event()
        self._renewing = threading.Lock()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def acquire(self) -> bool:
        """False if a living job holds it."""
        tag = self._read()[1]
        for _ in range(_RENEWALS if tag else 0):
            time.sleep(EXPIRY_SECONDS / _RENEWALS)
            if (now := self._read()[1]) != tag:
                if now:
                    return False
                tag = None
                break
        if taken := self._claim(tag):
            self._thread.start()
        return taken

    def renew(self) -> bool:
        """False if another job has taken over, as it may after this one was suspended."""
        with self._renewing:
            held, tag = self._read()
            return held and self._claim(tag)

    def release(self) -> None:
        self._released.set()
        self._thread.join()
        with suppress(StorageError):  # then it expires
            if self.renew():
                self._folder.delete(self._name)

    def _keep(self) -> None:
        while not self._released.wait(EXPIRY_SECONDS / _RENEWALS):
            with suppress(StorageError):
                self.renew()

    def _claim(self, tag: str | None) -> bool:
        # The tag is a hash of the contents, so each write must differ from the last.
        self._folder.write_if(self._name, self._token + uuid.uuid4().hex.encode(), tag)
        return self._read()[0]

    def _read(self) -> tuple[bool, str | None]:
        data, tag = self._folder.read_tagged(self._name) or (b"", None)
        return data.startswith(self._token), tag
