"""The jobs that end in results: search an index, or build one in scratch space and search that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from dask_rerank.errors import SettingsError
from dask_rerank.evaluation.scoring import Truth
from dask_rerank.knn.metrics import Encoding
from dask_rerank.pipeline.build import Build, Recipe, describe
from dask_rerank.pipeline.chunks import link, require_whole
from dask_rerank.pipeline.inputs import NewRows, Sources, check_like, stacked
from dask_rerank.pipeline.judging import Judging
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
class Search:
    """What to rank and where to put it. Without ``out``, results last as long as the session."""

    request: Request
    queries: Sources = ()
    out: Location | None = None
    judging: Judging | None = None
    dry_run: bool = False

    @property
    def output(self) -> Output | None:
        return None if self.out is None else Output(Folder.at(self.out), self.request.kind)

    def check(
        self,
        plan: Plan,
        method: Method,
        count: int,
        encodings: Sequence[Encoding],
        inputs: list[Folder | None],
    ) -> None:
        """Make every check that needs no data, and complete the plan."""
        judging, is_new = self.judging, bool(self.queries)
        labels = [judging.labels, judging.query_labels] if judging else []
        if output := self.output:
            places = [source.place for source in (*self.queries, *labels) if source is not None]
            check_apart(output.folder, [*inputs, *places])
            output.check_writable()
        if is_new:
            check_like(self.queries, encodings)
        for source in self.queries:
            plan.reading(source)
        top = self.request.depth(count, new_queries=is_new)
        if judging:
            plan.evaluation(judging.labels)
            for measure in judging.measures:
                applied = measure.for_new_queries() if is_new else measure
                applied.check_depth(top, count - (not is_new))
        plan.ranking(count, method, len(self.queries[0]) if is_new else count, top)

    def truth(self, session: Session, count: int, id_limit: int | None = None) -> Truth | None:
        queries = len(self.queries[0]) if self.queries else None
        return self.judging.truth(session, count, id_limit, queries) if self.judging else None

    def survey(self, session: Session, encodings: Sequence[Encoding]) -> NewRows | None:
        sources = [session.adopt(source) for source in self.queries]
        return NewRows.survey(session.runner, sources, encodings) if sources else None


@dataclass(frozen=True)
class Ready:
    """A search whose inputs have passed every check."""

    search: Search
    plan: Plan
    truth: Truth | None
    queries: NewRows | None

    @property
    def key(self) -> str:
        fingerprints = self.queries.fingerprints if self.queries else None
        return digest([vars(self.search.request), fingerprints, __version__])[:16]

    def rank(self, job: Job, method: Method) -> Catalog:
        return rank_all(job.within(self.key), method, self.queries, self.search.request)


Finished = tuple[Record, Catalog | None]


def run(session: Session, recipe: Recipe, search: Search, joint: bool | None = None) -> Finished:
    plan = plan_run(session, recipe, search, joint)
    if search.dry_run:
        return plan.describe(session.runner), None
    build, ready = prepare_run(session, recipe, search, joint, plan)
    return _deliver(session, ready, build.key, build.run)


def plan_run(session: Session, recipe: Recipe, search: Search, joint: bool | None) -> Plan:
    is_joint = _is_joint(recipe, search, joint)
    if is_joint:
        check_like(search.queries, recipe.outlines)
    plan = (_joined(recipe, search.queries) if is_joint else recipe).plan()
    places = [source.place for source in recipe.sources]
    search.check(plan, recipe.method, len(recipe), recipe.outlines, places)
    return plan.reserve(session.runner)


def prepare_run(
    session: Session, recipe: Recipe, search: Search, joint: bool | None, plan: Plan
) -> tuple[Build, Ready]:
    truth = search.truth(session, len(recipe))
    if not _is_joint(recipe, search, joint):
        build = recipe.survey(session)
        queries = search.survey(session, [data.encoding for data in build.data])
        return build, Ready(search, plan, truth, queries)
    search = replace(
        search,
        request=replace(search.request, first_query=len(recipe)),
        queries=tuple(map(session.adopt, search.queries)),
    )
    search.survey(session, recipe.outlines)  # alone, so that an error names the queries' own row
    recipe = replace(recipe, sources=tuple(map(session.adopt, recipe.sources)))
    return _joined(recipe, search.queries).survey(session), Ready(search, plan, truth, None)


def search_index(session: Session, index: Catalog, place: Folder, search: Search) -> Finished:
    method, plan = method_of(index), Plan()
    space, encodings = method.space, [space.encoding for space in method.spaces]
    search.check(plan, method, len(space), encodings, [place])
    plan.reserve(session.runner)
    if search.dry_run:
        return plan.describe(session.runner), None
    session.runner.scheduler.check_shared(index.folder, "zarr.json")
    truth = search.truth(session, len(space), space.items.facts.get("id_limit"))
    ready = Ready(search, plan, truth, search.survey(session, encodings))
    return _deliver(session, ready, str(index.folder), lambda _: index)


def _is_joint(recipe: Recipe, search: Search, asked: bool | None) -> bool:
    has_matrix = any(outline.metric == "precomputed" for outline in recipe.outlines)
    if asked and not search.queries:
        raise SettingsError("--joint puts new queries into the graph, so it needs --queries")
    if asked and has_matrix:
        raise SettingsError("--joint needs distances between queries, which a matrix lacks")
    usual = recipe.method.joint_by_default and bool(search.queries) and not has_matrix
    return usual if asked is None else asked


def _joined(recipe: Recipe, queries: Sources) -> Recipe:
    return replace(recipe, sources=tuple(map(stacked, recipe.sources, queries)))


def _deliver(
    session: Session, ready: Ready, index_key: str, get_index: Callable[[Job], Catalog]
) -> Finished:
    def produce(job: Job) -> tuple[Record, Catalog]:
        method, judging = method_of(get_index(job)), ready.search.judging
        staged = ready.rank(job, method)
        if session.resumed:
            require_whole(session.runner, staged)
        facts = describe(method.index) | staged.facts
        facts["queries"], facts["top"] = staged["indices"].shape
        if judging and ready.truth:
            after = before = judging.score(session, staged, ready.truth)
            if method.settings.method != "plain":
                plain = ready.rank(job.within("plain"), Method(method.index, method.settings))
                before = judging.score(session, plain, ready.truth)
            facts |= {"before": before.values, "after": after.values, "left_out": after.left_out}
        return facts, staged

    output = ready.search.output
    if output is None:
        facts, staged = session.resume(session.temporary(ready.plan.disk_bytes), produce)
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
