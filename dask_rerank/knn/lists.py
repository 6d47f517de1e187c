"""The stage that stores every item's nearest neighbours."""

from functools import partial

from dask_rerank.arrays import Array, indices_of
from dask_rerank.knn import geometry
from dask_rerank.knn.axes import LEAST_WIDTH, fit_axes
from dask_rerank.knn.descent import nearest_by_descent
from dask_rerank.knn.effort import TARGET_RECALL, WORTHWHILE_SHARE, Sample, exact_is_cheap
from dask_rerank.knn.kinds import space_of
from dask_rerank.knn.space import Space
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import Settings
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.lists import ListTables, lists_of

_DESCENT_BREADTHS = (1, 2, 4)
_WORTH_AXES = 2e11  # pairs x dimensions


def create_lists(catalog: Catalog, count: int, length: int, spares: int = 0) -> ListTables:
    shape = (count, min(length + spares, count - 1))
    chunk_rows = geometry.list_chunk_rows(count, length)
    catalog.create("positions", shape, "int32", chunk_rows)
    catalog.create("values", shape, "float32", chunk_rows)
    catalog.facts["length"] = min(length, count - 1)
    return lists_of(catalog)


def create_neighbors(items: Catalog, length: int) -> ListTables:
    # With a few spares, removing an item seldom forces a new search for those that listed it.
    count, longest = len(items["rows"]), space_of(items).longest_list
    spares = min(length // 8 + 2, 8, max(longest - length, 0))
    return create_lists(items.child("neighbors"), count, min(length, max(longest, 1)), spares)


def plan_effort(job: Job, space: Space, settings: Settings) -> Sample | None:
    """Choose how many cells to probe. Returns the sample that chose it; None means exact."""
    effort = space.items.facts["effort"] = {"probes": None, "recall": 1.0}
    cheap = settings.exact is None and exact_is_cheap(len(space), space.encoding.stored_width)
    if settings.exact or cheap or not space.has_cells or len(space) == 1:
        return None
    sample = Sample.draw(job, space, space.neighbors.length, settings.seed)
    needed = sample.effort_needed(job, space)
    if settings.exact is None and needed["probes"] > WORTHWHILE_SHARE * space.cell_count:
        return None
    effort |= needed
    return sample


def meets_target(job: Job, space: Space, sample: Sample | None, attempt: str) -> bool:
    """Measure the stored lists' recall, and record it."""
    effort = space.items.facts["effort"]
    if sample:
        effort["recall"] = sample.stored_recall(job, space, attempt)
    return bool(effort["recall"] >= TARGET_RECALL)


def store_neighbors(job: Job, items: Catalog, length: int, settings: Settings) -> None:
    space, lists = space_of(items), create_neighbors(items, length)
    sample = plan_effort(job, space, settings)
    if not sample:
        _store_axes(job, space, settings.seed)
    # The probes alone reach the target. NN-descent may not, and then the scan takes over.
    breadths = _DESCENT_BREADTHS if settings.engine == "pynndescent" else ()
    for breadth in (*breadths, 0) if lists.length else ():
        find = partial(_store_span, space, breadth, settings.seed)
        job.map(f"find neighbors/{breadth}", find, geometry.task_spans(len(space), lists.length))
        if meets_target(job, space, sample, str(breadth)):
            break


def _store_axes(job: Job, space: Space, seed: int) -> None:
    width, is_euclidean = space.encoding.stored_width, space.encoding.metric in ("l2", "cosine")
    if is_euclidean and width >= LEAST_WIDTH and len(space) ** 2 * width >= _WORTH_AXES:
        axes = job.map("find neighbors/axes", partial(_fit_axes, space), [seed])[0]["axes"]
        if len(axes):
            space.items.create("axes", axes.shape, "float32", len(axes)).write(0, axes)


def _fit_axes(space: Space, seed: int) -> dict[str, Array]:
    sample = space.sample(seed, min(4096, space.batch_rows))
    points = space.items["features"].take(sample, cached=False)
    return {"axes": fit_axes(points, space.neighbors.length / len(space), seed)}


def _store_span(space: Space, breadth: int, seed: int, span: slice) -> None:
    k = space.neighbors.with_spares().length
    if breadth:
        found = nearest_by_descent(space, span, k, breadth, seed)
    else:
        found = space.nearest_to_items(indices_of(span), k)
    space.neighbors.write(span.start, found)
