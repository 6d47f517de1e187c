"""The stage that stores every item's nearest neighbours."""

from functools import partial

from dask_rerank.arrays import indices_of
from dask_rerank.knn import geometry
from dask_rerank.knn.descent import nearest_by_descent
from dask_rerank.knn.effort import TARGET_RECALL, Sample, exact_is_cheap
from dask_rerank.knn.space import Space
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import Settings
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.lists import ListTables

_DESCENT_BREADTHS = (1, 2, 4)


def neighbor_tables(items: Catalog) -> ListTables:
    return ListTables(items["neighbors"], items["distances"])


def create_lists(catalog: Catalog, names: tuple[str, str], count: int, length: int) -> ListTables:
    shape, chunk_rows = (count, length), geometry.list_chunk_rows(count, length)
    positions = catalog.create(names[0], shape, "int32", chunk_rows)
    return ListTables(positions, catalog.create(names[1], shape, "float32", chunk_rows))


def store_neighbors(job: Job, items: Catalog, length: int, settings: Settings) -> None:
    space = Space(items)
    count, k = len(space), min(length, len(space) - 1)
    create_lists(items, ("neighbors", "distances"), count, k)
    effort = items.facts["effort"] = {"length": k, "probes": None, "recall": 1.0}
    cheap = settings.exact is None and exact_is_cheap(count, space.encoding.stored_width)
    if k and not (settings.exact or cheap or space.is_matrix):
        sample = Sample.draw(job, space, k, settings.seed)
        effort["probes"] = sample.probes_needed(job, space, may_be_exact=settings.exact is None)

    # The probes alone reach the target. NN-descent may not, and then the scan takes over.
    breadths = _DESCENT_BREADTHS if settings.engine == "pynndescent" else ()
    for breadth in (*breadths, 0) if k else ():
        find = partial(_store_span, space, k, breadth, settings.seed)
        job.map(f"find neighbors/{breadth}", find, geometry.task_spans(count, k))
        if effort["probes"] is not None:
            effort["recall"] = sample.stored_recall(job, space, breadth)
        if (effort["recall"] or 0) >= TARGET_RECALL:
            break


def _store_span(space: Space, k: int, breadth: int, seed: int, span: slice) -> None:

    if breadth:
        found = nearest_by_descent(space, span, k, breadth, seed)
    else:
        found = space.nearest_to_items(indices_of(span), k)
    neighbor_tables(space.items).write(span.start, found)
