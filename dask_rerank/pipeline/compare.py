"""Several methods on one neighbour search."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dask_rerank.errors import SettingsError
from dask_rerank.evaluation.scoring import Scorer
from dask_rerank.evaluation.summary import Evaluation
from dask_rerank.pipeline.build import Recipe, build_method, describe, unbuilt
from dask_rerank.pipeline.jobs import Ready, Search, plan_run, prepare_run
from dask_rerank.pipeline.plan import Plan
from dask_rerank.pipeline.session import Record, Session
from dask_rerank.ranking.methods import Method, method_of
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import METHOD_DEFAULTS, METHOD_OPTIONS, Settings, flag
from dask_rerank.storage.catalog import Catalog

_ONLY_IF_NAMED = {"transduction"}  # too slow to run unasked


def usable_methods(given: Settings) -> list[str]:
    metric = _only(given, "plain", METHOD_OPTIONS).metric
    unusable = _ONLY_IF_NAMED | (set() if metric == "cosine" else {"alpha-qe"})
    unusable |= {"k-reciprocal"} if metric == "neighbors" else set()
    return [name for name in METHOD_DEFAULTS if name not in unusable]


def settings_for(methods: Sequence[str], given: Settings) -> list[Settings]:
    """Plain distance and each method, with those of the given settings that it reads."""
    usable = usable_methods(given)
    if "alpha-qe" in methods and "alpha-qe" not in usable:
        raise SettingsError("alpha-qe can share a neighbour search only under --metric cosine")
    names = list(dict.fromkeys(["plain", *(methods or usable)]))
    unused = [METHOD_OPTIONS - _options_of(name) for name in names]
    for option in sorted(frozenset.intersection(*unused)):
        if getattr(given, option) is not None:
            raise SettingsError(f"{flag(option)} has no effect on {', '.join(names)}")
    return [_only(given, name, rest) for name, rest in zip(names, unused, strict=True)]


def _only(given: Settings, method: str, unused: frozenset[str]) -> Settings:
    changes: dict[str, Any] = {"method": method, **dict.fromkeys(unused)}
    return replace(given, **changes).resolved()


def shared_recipe(data: object, variants: Sequence[Settings]) -> Recipe:
    """Neighbour lists that are long enough for every variant."""
    methods = [method for method in map(unbuilt, variants) if type(method) is not Method]
    lengths = [method.list_length for method in methods]
    recipe = Recipe.of(data, variants[0], max(lengths, default=None))
    return replace(recipe, only_lists=all(each.reads_only_lists for each in variants))


def plan_for_all(
    session: Session, recipe: Recipe, variants: Sequence[Settings], search: Search, joint: bool
) -> tuple[Plan, Scorer | None]:
    return plan_run(session, [replace(recipe, settings=s) for s in variants], search, joint)


def build_variant(job: Job, shared: Catalog, settings: Settings) -> Method:
    """A method on the shared neighbours, of which it sees as many as it would have stored."""
    items = shared.children["items"]
    lists = items.children["neighbors"]
    length = min(lists.facts["length"], unbuilt(settings).list_length)
    trimmed = items.children | {"neighbors": replace(lists, facts={"length": length})}
    children = {"items": replace(items, children=trimmed)}
    index = Catalog(job.work / "index", {"settings": settings.as_json()}, children=children)
    return method_of(build_method(job, index))


def compare(
    session: Session, data: object, variants: Sequence[Settings], search: Search, joint: bool
) -> Record:
    recipe = shared_recipe(data, variants)
    search = search.among(recipe.roster)
    plan, scorer = plan_for_all(session, recipe, variants, search, joint)
    build, ready = prepare_run(session, recipe, Ready(search, plan, scorer, None), joint)
    judging, measuring = search.judging, ready.measuring
    assert judging
    job = Job(session.runner, session.temporary(plan.disk_bytes))
    shared, plain, rows = build.find_neighbors(job), None, {}
    kept: dict[str, Evaluation] = {}
    estimates: Record = {}
    for settings in variants:
        started, own = time.perf_counter(), job.within(settings.method)
        method = build_variant(own, shared, settings)
        values = measuring.score(own, method)[0]
        seconds = round(time.perf_counter() - started, 3)
        plain = plain or measuring.plain(own, method, values)
        evaluation = Evaluation(values, plain)
        facts = evaluation.as_json()
        row = {"measures": facts.pop("after"), "gain": facts.pop("gain"), "seconds": seconds}
        rows[settings.method] = row
        estimates |= {key: x for key, x in describe(method.index).items() if key == "estimated"}
        if judging.per_query:
            kept |= {"before": plain, settings.method: evaluation}
        own.work.delete_all()
    scope = measuring.scorer.scope
    judging.write(scope, kept)
    facts |= {"items": scope.items, "queries": scope.queries, "joint": joint, "methods": rows}
    return session.record(**describe(shared) | estimates | facts)


def _options_of(method: str) -> set[str]:
    names = set(METHOD_DEFAULTS.get(method, ()))
    return names | {"mu"} if "alpha" in names else names
