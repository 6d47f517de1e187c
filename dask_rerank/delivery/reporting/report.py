"""One offline page on stored results: what re-ranking changed, and what it cost."""

import time
from itertools import chain
from typing import Any

import numpy as np

from dask_rerank.delivery.listing import Block, Listing
from dask_rerank.delivery.origins import Origins
from dask_rerank.delivery.plain import plain_lists
from dask_rerank.delivery.reporting import page
from dask_rerank.delivery.reporting.effect import Change, Judged, draw_sample
from dask_rerank.delivery.reporting.health import Health, measure_health
from dask_rerank.delivery.reporting.renders import or_renders
from dask_rerank.delivery.reporting.strips import add_pictures, choose_strips, tiles_of
from dask_rerank.delivery.reporting.thumbnails import Thumbnails, open_thumbnails
from dask_rerank.delivery.staging import path_on_disk, staged
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.formats.own_files import check_replaceable
from dask_rerank.pipeline.judging import Judging, truth_sources
from dask_rerank.pipeline.session import Record, open_session
from dask_rerank.runtime.runner import Progress
from dask_rerank.settings import Resources, check_count, refuse_unknown
from dask_rerank.storage.folder import Folder, Location
from dask_rerank.storage.ownership import check_apart


def report(
    results: Location,
    out: Location,
    *,
    images: Any = None,
    query_images: Any = None,
    sample: int = 2000,
    seed: int = 0,
    data: Any = None,
    index: Location | None = None,
    queries: Any = None,
    resources: Resources | None = None,
    progress: Progress | None = None,
    **truth: Any,
) -> Record:
    """Write an HTML page on stored results, and return the figures that it shows.

    Parameters
    ----------
    results, out
        The output of `run`, `search` or `neighbors`, and the file to write.
    images, query_images
        Pictures of the items and of new queries: an array with one in each row, a folder of
        image files or of meshes, or any `Thumbnails`. Features from `extract` need none.
    sample, seed
        How many queries to compare with their plain lists, and the seed that draws them.
    data, index, queries
        The inputs, if they have moved or were arrays.
    **truth
        The ground truth, ``measures`` and ``protocol`` of `evaluate`.
    """
    sample, seed = check_count("sample", sample, 1), check_count("seed", seed, 0)
    if truth.get("per_query") is not None:
        raise SettingsError("a report scores a sample; for each query's values, use `evaluate`")
    judging = Judging.taken_from(truth)
    refuse_unknown(truth)
    path, listing = path_on_disk(out), Listing.open(results)
    if not listing.top:
        raise InputError(f"the lists of {listing.catalog.folder} are empty")
    if judging and listing.catalog.facts.get("restricted"):
        raise SettingsError("restricted lists cannot be scored beside plain ones; give no labels")
    origins = Origins.open(listing, data, index, queries, truth_sources(judging))
    pictures = _open_pictures(listing, origins, images, query_images)
    inputs = [listing.catalog.folder, *origins.places, *(judging.places if judging else ())]
    check_apart(Folder.at(path), inputs)
    check_replaceable(path, page.OPENING, "`report`")
    with open_session(resources, progress) as session, staged(path) as staging:
        scope, top = listing.scope, listing.top
        scorer = judging.scorer(session, scope, top, is_fixed=True) if judging else None
        rows, population = draw_sample(listing, scorer, sample, seed)
        block = Block(listing, rows)
        change = Change(block, plain_lists(session, origins, block, top))
        judged = Judged.of(scorer, block, change.plain) if scorer else None
        health = measure_health(session.runner, listing)
        strips, hubs = choose_strips(change, judged), tiles_of(listing.items, np.array(health.hubs))
        add_pictures(listing, chain(*strips.values()), hubs, *pictures)
        found = {"queries": len(listing), "population": population, "sampled": len(rows)}
        found |= _findings(change, judged, health)
        text = page.render(change, judged, health, found=found, seed=seed, strips=strips, hubs=hubs)
        with staging.create(path.name) as file:
            size = file.write(text.encode())
        listing.require_unchanged()
        check_replaceable(path, page.OPENING, "`report`")
        staging.commit(path.name)
        seconds = round(time.perf_counter() - session.clock, 3)
        return {"out": str(path), "bytes": size, "seconds": seconds} | found


def _open_pictures(
    listing: Listing, origins: Origins, images: Any, query_images: Any
) -> tuple[Thumbnails | None, Thumbnails | None]:
    scope, is_updated = listing.scope, listing.scope.id_limit is not None
    if query_images is not None and not scope.is_new:
        raise SettingsError("the queries are the items, so --query-images has no use")
    images = or_renders(images, listing.items, origins.items)
    query_images = or_renders(query_images, listing.queries, origins.queries)
    return (
        None if images is None else open_thumbnails(images, scope.id_count, at_least=is_updated),
        None if query_images is None else open_thumbnails(query_images, scope.queries),
    )


def _findings(change: Change, judged: Judged | None, health: Health) -> Record:
    found: Record = {
        "first_changed": change.first_changed,
        "new_in_head": float(change.are_new.mean()),
        "components": health.components,
        "largest_component": health.largest[0],
        "largest_hub": health.hub_degrees[0],
        "never_listed": int(health.degrees[0]),
    }
    if judged:
        outcomes = {name: judged.outcomes(name) for name in judged.evaluation}
        found |= judged.evaluation.as_json() | {"outcomes": outcomes}
    return found
