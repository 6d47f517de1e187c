"""The jobs that end in results: search an index, or build one in scratch space and search that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dask_rerank.errors import SettingsError
from dask_rerank.evaluation.scoring import Scorer
from dask_rerank.evaluation.summary import Evaluation
from dask_rerank.evaluation.truth import Scope
from dask_rerank.formats.sources import Source
from dask_rerank.formats.views import stacked
from dask_rerank.knn.metrics import Encoding
from dask_rerank.pipeline.build import Build, Recipe, describe
from dask_rerank.pipeline.chunks import link, require_whole
from dask_rerank.pipeline.inputs import (
    NewRows,
    Sources,
    check_index_columns,
    check_like,
    open_sources,
    places_of,
)
from dask_rerank.pipeline.judging import Judging, truth_sources
from dask_rerank.pipeline.measuring import Measuring
from dask_rerank.pipeline.plan import Plan, PlannedStage
from dask_rerank.pipeline.roster import Roster, check_columns
from dask_rerank.pipeline.search import Request, rank_all
from dask_rerank.pipeline.selection import ITEM_BYTES, Selected, Selection
from dask_rerank.pipeline.session import Record, Session
from dask_rerank.ranking.methods import Method, method_of
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import flag
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder, Location
from dask_rerank.storage.names import ITEM_NAMES, QUERY_NAMES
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
    roster: Roster = field(default_factory=Roster)  # of the new queries
    selection: Selection = field(default_factory=Selection)
    selected: Selected = field(default_factory=Selected)

    @classmethod
    def of(
        cls,
        request: Request,
        queries: Any,
        query_ids: Any,
        out: Location | None = None,
        judging: Judging | None = None,
        dry_run: bool = False,
        selection: Selection | None = None,
    ) -> "Search":
        selection = selection or Selection()
        if selection and judging:
            option = flag(next(iter(selection.sources)))
            raise SettingsError(f"{option} does not go with ground truth; `evaluate` the results")
        sources = open_sources(queries, "queries", query_ids, beside(judging, selection))
        roster = Roster.of(sources)
        judging = judging and judging.among(None, roster)
        return cls(request, sources, out, judging, dry_run, roster, selection)

    def selecting(self, items: Roster, count: int) -> "Search":
        """With the selection read. ``count`` is the number of the items' ids."""
        selected = self.selection.resolved(items, count, self.roster, self.new_queries)
        return replace(self, selected=selected)

    def among(self, items: Roster) -> "Search":
        return replace(self, judging=self.judging and self.judging.among(items, self.roster))

    @property
    def output(self) -> Output | None:
        return None if self.out is None else Output(Folder.at(self.out), self.request.kind)

    @property
    def only_measures(self) -> bool:
        """Nobody will read its results, so they are not stored."""
        return self.out is None and self.judging is not None

    @property
    def new_queries(self) -> int | None:
        return len(self.queries[0]) if self.queries else None

    def check(
        self,
        plan: Plan,
        method: Method,
        scope: Scope,
        encodings: Sequence[Encoding],
        inputs: list[Folder | None],
    ) -> None:
        """Make every check that needs no data, and add the results to the plan."""
        if output := self.output:
            truth = self.judging.places if self.judging else []
            read = *self.queries, *self.selection.sources.values()
            check_apart(output.folder, [*inputs, *places_of(read), *truth])
            output.check_writable()
        if self.judging:
            self.judging.check_apart(inputs)
        if self.queries:
            check_like(self.queries, encodings)
        for source in self.queries:
            plan.reading(source)
        if self.selection:
            plan.stages.append(PlannedStage("select", 1, scope.id_count * ITEM_BYTES))
        plan.ranking(scope.items, method, scope.queries, self._top(scope))
        if self.only_measures:
            plan.stages[-1] = _unstored(plan.stages[-1])

    def scorer(
        self, session: Session, plan: Plan, methods: Sequence[Method], scope: Scope
    ) -> Scorer | None:
        """Check the ground truth, and reserve memory for the plan and the depth that it adds."""
        scorer = None
        if judging := self.judging:
            top = self._top(scope)
            kept = 1 + (len(methods) if judging.per_query else 1)
            least = judging.stage(scope.queries, top, rankings=kept)
            Plan(stages=[*plan.stages, least]).reserve(session.runner)  # before any label is read
            scorer = judging.scorer(None if self.dry_run else session, scope, top)
            depth = max(scorer.by_depth(top))
            for method in methods if depth > top else ():
                [deep] = Plan().ranking(scope.items, method, scope.queries, depth).stages
                plan.stages.append(replace(_unstored(deep), name=f"rank {depth:,} deep"))
            plan.stages.append(judging.stage(scope.queries, depth, rankings=kept))
        plan.reserve(session.runner)
        return scorer

    def _top(self, scope: Scope) -> int:
        return self.request.depth(scope.items, new_queries=scope.is_new)

    def survey(self, session: Session, encodings: Sequence[Encoding]) -> NewRows | None:
        sources = [session.adopt(source) for source in self.queries]
        return NewRows.survey(session.runner, sources, encodings) if sources else None


@dataclass(frozen=True)
class Ready:
    """A search whose inputs have passed every check."""

    search: Search
    plan: Plan
    scorer: Scorer | None
    queries: NewRows | None

    @property
    def key(self) -> str:
        fingerprints = self.queries.fingerprints if self.queries else None
        ids = self.search.roster.fingerprint, self.search.selected.fingerprint
        return digest([vars(self.search.request), fingerprints, ids, __version__])[:16]

    def rank(self, job: Job, method: Method) -> Catalog:
        request, is_kept = self.search.request, self.search.out is not None
        job, selected = job.within(self.key), self.search.selected
        staged = rank_all(job, method, self.queries, request, selected, distances=is_kept)
        if is_kept:
            self.search.roster.store(staged, QUERY_NAMES)
            if ITEM_NAMES in method.index.tables:
                staged.tables[ITEM_NAMES] = method.index[ITEM_NAMES]
        return staged

    @property
    def measuring(self) -> Measuring:
        assert self.scorer
        return Measuring(self.scorer, self.queries, self.search.request)

    def measure(self, job: Job, method: Method, staged: Catalog | None) -> Record:
        """What the record says of the method beside plain distance."""
        judging, measuring = self.search.judging, self.measuring
        assert judging
        job, scope = job.within(self.key).within(judging.fingerprint()), measuring.scorer.scope
        values, solver = measuring.score(job, method, staged)
        evaluation = Evaluation(values, measuring.plain(job, method, values))
        judging.write(scope, evaluation.sides)
        if staged:
            return evaluation.as_json()
        ranked = {"items": scope.items, "queries": scope.queries, "top": measuring.top}
        joint = self.search.request.first_query is not None
        return solver | ranked | {"joint": joint} | evaluation.as_json()


def beside(judging: Judging | None, selection: Selection) -> list[Source]:
    """The columns that must not become features."""
    return [*truth_sources(judging), *selection.sources.values()]


Finished = tuple[Record, Catalog | None]


def run(session: Session, recipe: Recipe, search: Search, joint: bool | None = None) -> Finished:
    search = search.among(recipe.roster)
    plan, scorer = plan_run(session, [recipe], search, joint)
    if search.dry_run:
        return plan.describe(session.runner), None
    build, ready = prepare_run(session, recipe, Ready(search, plan, scorer, None), joint)
    inputs = {"data": [source.address for source in recipe.sources]}
    return _deliver(session, ready, inputs, build.key, build.run)


def plan_run(
    session: Session, recipes: Sequence[Recipe], search: Search, joint: bool | None
) -> tuple[Plan, Scorer | None]:
    """One plan for these recipes of the same data, with its memory reserved."""
    scope, whole = Scope(len(recipes[0]), search.new_queries), Plan()
    for recipe in recipes:
        is_joint = _is_joint(recipe, search, joint)
        if is_joint:
            check_like(search.queries, recipe.outlines)
        plan = (_joined(recipe, search.queries) if is_joint else recipe).plan()
        search.check(plan, recipe.method, scope, recipe.outlines, places_of(recipe.sources))
        for source, names in zip(search.queries, recipe.column_names, strict=False):
            check_columns(source, names)
        whole = Plan(plan.facts, whole.stages + plan.stages)
    return whole, search.scorer(session, whole, [recipe.method for recipe in recipes], scope)


def prepare_run(
    session: Session, recipe: Recipe, planned: Ready, joint: bool | None
) -> tuple[Build, Ready]:
    """Check the data and the queries."""
    search = planned.search
    if not _is_joint(recipe, search, joint):
        build = recipe.survey(session)
        queries = search.survey(session, [data.encoding for data in build.data])
        return build, replace(planned, queries=queries)
    search = replace(
        search,
        request=replace(search.request, first_query=len(recipe)),
        queries=tuple(map(session.adopt, search.queries)),
    )
    search.survey(session, recipe.outlines)  # alone, so that an error names the queries' own row
    recipe = replace(recipe, sources=tuple(map(session.adopt, recipe.sources)))
    return _joined(recipe, search.queries).survey(session), replace(planned, search=search)


def search_index(session: Session, index: Catalog, place: Folder, search: Search) -> Finished:
    method, plan = method_of(index), Plan()
    encodings = [space.encoding for space in method.spaces]
    scope = Scope.of_index(index, search.new_queries)
    search.check(plan, method, scope, encodings, [place])
    check_index_columns(search.queries, index)
    scorer = search.scorer(session, plan, [method], scope)
    if search.dry_run:
        return plan.describe(session.runner), None
    session.runner.scheduler.check_shared(index.folder, "zarr.json")
    ready = Ready(search, plan, scorer, search.survey(session, encodings))
    inputs = {"index": str(place), "version": index.folder.path.rpartition("/")[2]}
    return _deliver(session, ready, inputs, str(index.folder), lambda _: index)


def _unstored(stage: PlannedStage) -> PlannedStage:
    return replace(stage, stored_bytes=0, scratch_bytes=0)


def _is_joint(recipe: Recipe, search: Search, asked: bool | None) -> bool:
    has_matrix = any(outline.metric in ("precomputed", "neighbors") for outline in recipe.outlines)
    if asked and not search.queries:
        raise SettingsError("--joint puts new queries into the graph, so it needs --queries")
    if asked and has_matrix:
        raise SettingsError("--joint needs distances between queries, which a matrix lacks")
    usual = recipe.method.joint_by_default and bool(search.queries) and not has_matrix
    if search.selection and (usual if asked is None else asked):
        raise SettingsError("candidates can be restricted or grouped only with --no-joint")
    return usual if asked is None else asked


def _joined(recipe: Recipe, queries: Sources) -> Recipe:
    return replace(recipe, sources=tuple(map(stacked, recipe.sources, queries)))


def _deliver(
    session: Session,
    ready: Ready,
    inputs: Record,
    index_key: str,
    get_index: Callable[[Job], Catalog],
) -> Finished:
    inputs = inputs | {"queries": [source.address for source in ready.search.queries]}

    def produce(job: Job) -> Finished:
        method, staged = method_of(get_index(job)), None
        facts = describe(method.index) | {"inputs": inputs}
        if not ready.search.only_measures:
            staged = ready.rank(job, method)
            if session.resumed:
                require_whole(session.runner, staged)
            facts |= staged.facts
            facts["queries"], facts["top"] = staged["indices"].shape
        if ready.scorer:
            facts |= ready.measure(job, method, staged)
        return facts, staged

    output = ready.search.output
    if output is None:
        facts, staged = session.resume(session.temporary(ready.plan.disk_bytes), produce)
        return session.record(**facts), staged
    with output.locked():
        name = digest(index_key)[:16]
        output.sweep(keep=name)
        facts, staged = session.resume(output.work(name), produce)
        assert staged
        output.withdraw()
        link(session.runner, staged, output.folder)
        record = staged.facts["run"] = session.record(out=str(output.folder), **facts)
        results = output.announce(staged)
        output.sweep()
    return record, results
