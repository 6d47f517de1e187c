"""The jobs that end in results: search an index, or build one in scratch space and search that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.evaluation.labels import Labels
from dask_rerank.evaluation.measures import Measure, default_measures
from dask_rerank.evaluation.scoring import Evaluation, Truth, score
from dask_rerank.formats.sources import Source, open_source
from dask_rerank.knn import geometry
from dask_rerank.knn.metrics import Encoding
from dask_rerank.knn.survey import Surveyed, check_queries, survey_queries
from dask_rerank.pipeline.build import Recipe, describe
from dask_rerank.pipeline.chunks import link, require_whole
from dask_rerank.pipeline.plan import Plan
from dask_rerank.pipeline.search import Request, rank_all
from dask_rerank.pipeline.session import Record, Session
from dask_rerank.ranking.methods import Method, method_of
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder, Location
from dask_rerank.storage.ownership import check_apart
from dask_rerank.storage.results import Output
from dask_rerank.storage.versions import digest
from dask_rerank.version import __version__


@dataclass(frozen=True)
class Judging:
    """Labels, and the measures to take with them. No measures means the default ones."""

    labels: Source
    query_labels: Source | None
    measures: tuple[Measure, ...]

    @classmethod
    def of(cls, labels: Any, query_labels: Any, measures: Sequence[str]) -> "Judging | None":
        if labels is None:
            if query_labels is not None or measures:
                raise SettingsError("--query-labels and --measure need --labels")
            return None
        names = [measures] if isinstance(measures, str) else measures
        of_queries = None if query_labels is None else open_source(query_labels, "query labels")
        return cls(open_source(labels, "labels"), of_queries, tuple(map(Measure.parse, names)))

    def truth(
        self, session: Session, items: int, id_limit: int | None, queries: int | None
    ) -> Truth:
        of_queries = self.query_labels and Labels(session.adopt(self.query_labels))
        truth = Truth(Labels(session.adopt(self.labels)), of_queries or None)
        truth.check(items, id_limit, queries)
        return truth

    def score(self, session: Session, results: Catalog, truth: Truth) -> Evaluation:
        top, candidates = results["indices"].shape[1], results.facts["candidates"]
        return score(
            session.runner, results, truth, self.measures or default_measures(top, candidates)
        )


@dataclass(frozen=True)
class Search:
    """What to rank and where to put it. Without ``out``, results last as long as the session."""

    request: Request
    queries: Source | None = None
    out: Location | None = None
    judging: Judging | None = None
    dry_run: bool = False

    @property
    def output(self) -> Output | None:
        return None if self.out is None else Output(Folder.at(self.out), self.request.kind)


Finished = tuple[Record, Catalog | None]


def run(session: Session, recipe: Recipe, search: Search) -> Finished:
    count, width = recipe.source.shape
    plan, shape_only = recipe.plan(), Encoding(recipe.settings.metric, width)
    _prepare(session, search, plan, recipe.method, count, shape_only, recipe.source.place)
    if search.dry_run:
        return plan.describe(session.runner), None
    truth = _truth(session, search, count, None)
    build = recipe.survey(session)
    return _deliver(session, search, plan, truth, build.data.encoding, build.key, build.run)


def search_index(session: Session, index: Catalog, place: Folder, search: Search) -> Finished:
    method, plan = method_of(index), Plan()
    space = method.space
    _prepare(session, search, plan, method, len(space), space.encoding, place)
    if search.dry_run:
        return plan.describe(session.runner), None
    session.runner.scheduler.check_shared(index.folder, "zarr.json")
    truth = _truth(session, search, len(space), space.items.facts.get("id_limit"))
    return _deliver(
        session, search, plan, truth, space.encoding, str(index.folder), lambda _: index
    )


def evaluate(session: Session, results: Catalog, judging: Judging) -> Evaluation:
    facts = results.facts
    Plan().evaluation(judging.labels).reserve(session.runner)
    queries = len(results["indices"]) if facts["new_queries"] else None
    truth = judging.truth(session, facts["items"], facts.get("id_limit"), queries)
    return judging.score(session, results, truth)


def stage_indices(session: Session, indices: Array, judging: Judging) -> Catalog:
    """Rankings from memory, stored so that `evaluate` can read them."""
    is_new = judging.query_labels is not None
    items = len(judging.labels) if is_new else len(indices)
    if indices.size and not 0 <= indices.min() <= indices.max() < items:
        raise InputError(f"the results name id {indices.max()}, but there are {items} items")
    facts = {"items": items, "candidates": items - (not is_new), "new_queries": is_new}
    results = Catalog(session.temporary(indices.nbytes), facts)
    chunk_rows = geometry.list_chunk_rows(*indices.shape)
    results.create("indices", indices.shape, "int64", chunk_rows).write(0, indices)
    return results


def _prepare(
    session: Session,
    search: Search,
    plan: Plan,
    method: Method,
    count: int,
    encoding: Encoding,
    place: Folder | None,
) -> None:
    """Make every check that needs no data, and complete the plan."""
    queries, judging, is_new = search.queries, search.judging, search.queries is not None
    inputs = [queries, judging.labels, judging.query_labels] if judging else [queries]
    if output := search.output:
        check_apart(output.folder, [place, *(s.place for s in inputs if s is not None)])
        output.check_writable()
    if queries is not None:
        check_queries(queries, encoding)
        plan.reading(queries)
    top = search.request.depth(count, new_queries=is_new)
    if judging:
        plan.evaluation(judging.labels)
        for measure in judging.measures:
            measure.check_depth(top, count - (not is_new))
    plan.ranking(count, method, len(queries) if queries else count, top).reserve(session.runner)


def _truth(session: Session, search: Search, count: int, id_limit: int | None) -> Truth | None:
    queries = None if search.queries is None else len(search.queries)
    return search.judging.truth(session, count, id_limit, queries) if search.judging else None


def _deliver(
    session: Session,
    search: Search,
    plan: Plan,
    truth: Truth | None,
    encoding: Encoding,
    index_key: str,
    get_index: Callable[[Job], Catalog],
) -> Finished:
    queries: Surveyed | None = None
    if search.queries is not None:
        queries = survey_queries(session.runner, session.adopt(search.queries), encoding)
    search_key = digest([vars(search.request), queries and queries.fingerprint, __version__])[:16]

    def produce(job: Job) -> tuple[Record, Catalog]:
        index = get_index(job)
        method = method_of(index)
        staged = rank_all(job.within(search_key), method, queries, search.request)
        if session.resumed:
            require_whole(session.runner, staged)
        facts = (
            describe(index)
            | staged.facts
            | dict(zip(("queries", "top"), staged["indices"].shape, strict=True))
        )
        if truth and search.judging:
            after = before = search.judging.score(session, staged, truth)
            if method.settings.method != "plain":
                unranked = Method(index, method.settings)
                plain = rank_all(
                    job.within(f"{search_key}-plain"), unranked, queries, search.request
                )
                before = search.judging.score(session, plain, truth)
            facts |= {"before": before.values, "after": after.values, "left_out": after.left_out}
        return facts, staged

    output = search.output
    if output is None:
        facts, staged = session.resume(session.temporary(plan.disk_bytes), produce)
        return session.record(**facts), staged
    with output.locked():
        name = digest(index_key)[:16]
        output.sweep(keep=name)
        facts, staged = session.resume(output.work(name), produce)
        output.withdraw()
        link(session.runner, staged, output.folder)
        record = staged.facts["run"] = session.record(out=str(output.folder), **facts)
        results = output.announce(staged)
        output.sweep()
    return record, results
