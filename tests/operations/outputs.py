"""Looking at what jobs stored, and interfering with them."""

import hashlib

import numpy as np
import obstore
import zarr
from zarr.storage import ObjectStore

from dask_rerank.storage.folder import Folder
from dask_rerank.storage.ownership import WORK
from dask_rerank.storage.results import Output
from dask_rerank.storage.versions import Versions


def upload(data, url):
    folder = Folder.at(url)
    zarr.create_array(ObjectStore(folder.backend), name=folder.path, data=np.load(data.path))
    return url


def index_bytes(location):
    """A digest of each chunk of the current version, and its facts."""
    versions = Versions(Folder.at(location))
    catalog = versions.open(versions.published().entry())
    return _chunks(catalog) | {"manifest": catalog.as_json()}


def result_bytes(location):
    return _chunks(Output(Folder.at(location), "results").open())


def _chunks(catalog):
    return {
        table.folder.key(name).removeprefix(catalog.folder.path): hashlib.sha256(
            table.folder.read(name)
        ).hexdigest()
        for table in catalog.all_tables()
        for name in map(table.chunk_name, range(table.chunk_count))
    }


def objects(location):
    """Every finished object's name, relative to the location."""
    folder = Folder.at(location)
    found = obstore.list(folder.backend, folder.path).collect()
    return sorted(entry["path"].removeprefix(f"{folder.path}/") for entry in found)


def scratch(location):
    return [name for name in objects(location) if name.startswith(WORK) and name != f"{WORK}/lock"]


def finished_tasks(location):
    return sum("/done/" in name for name in scratch(location))


def reused(record):
    return sum(stage["reused"] for stage in record["stages"])


def damage(location, name, how):
    folder = Folder.at(location)
    data = bytearray(folder.read(name))
    if how == "missing":
        folder.delete(name)
        return
    data[len(data) // 2] ^= how == "flipped"
    folder.write(name, bytes(data[: len(data) // 2] if how == "truncated" else data))


class Stopped(Exception):
    pass


def stop():
    raise Stopped


def at_stage(name, action, done=0):
    """A progress function that acts once, when the stage has finished this many tasks."""

    def report(stage):
        if stage.name == name and stage.done >= done and not report.acted:
            report.acted = True
            action()

    report.acted = False
    return report
