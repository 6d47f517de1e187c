"""The options that say what is relevant and what to measure, checked and opened."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

from dask_rerank.errors import InputError, SettingsError
from dask_rerank.evaluation.classes import CameraTruth, ClassTruth, Labelling
from dask_rerank.evaluation.labels import Labels
from dask_rerank.evaluation.measures import Measure, ProtocolName, default_measures, parse_measures
from dask_rerank.evaluation.relevance import ListTruth
from dask_rerank.evaluation.scoring import BATCH_ENTRIES, ENTRY_BYTES, Scorer, most_junk
from dask_rerank.evaluation.summary import Evaluation
from dask_rerank.evaluation.truth import Scope, Truth
from dask_rerank.formats.per_query import check_per_query_path, write_per_query
from dask_rerank.formats.sources import Source
from dask_rerank.pipeline.plan import PlannedStage
from dask_rerank.pipeline.roster import LabelOrder, Roster
from dask_rerank.pipeline.session import Session
from dask_rerank.pipeline.truth_files import LIST_GRADES, join_truth, open_truth
from dask_rerank.settings import check_choice, flag
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.ownership import check_apart

_LABELS = ("labels", "query_labels")
_CAMERAS = ("cameras", "query_cameras")
_TRUTH = (*_LABELS, *_CAMERAS, *LIST_GRADES)
_OPTIONS = (*_TRUTH, "measures", "protocol", "per_query", "label_order")
_PROTOCOL_OF = dict.fromkeys(_CAMERAS, "reid") | dict.fromkeys(("easy", "hard"), "revisited")

# The ways to give ground truth: the options that each needs, and those that it may have.
_USUAL_FORMS = [(("labels",), _LABELS), (("relevant",), ("junk",))]
_FORMS: dict[str | None, list[tuple[tuple[str, ...], tuple[str, ...]]]] = {
    "reid": [(("labels", "cameras"), _LABELS + _CAMERAS)],
    "revisited": [(("easy", "hard"), ("junk",))],
}


@dataclass(frozen=True)
class Judging:
    """``sources`` holds the ground truth by option. No measures means the default ones.

    ``items`` and ``queries`` are what it is joined to; by default, the ids that a scope stores.
    """

    sources: dict[str, Source]
    measures: tuple[Measure, ...]
    per_query: Path | None
    order: LabelOrder | None = None
    items: Roster | None = None
    queries: Roster | None = None

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "Judging | None":
        """Remove our options from a call's keyword arguments. None if they ask for nothing."""
        names = options.pop("measures", None)
        names = [names] if isinstance(names, str) else [] if names is None else list(names)
        given = {n: value for n in _OPTIONS if (value := options.pop(n, None)) is not None}
        if not given and not names:
            return None
        protocol, per_query = given.pop("protocol", None), given.pop("per_query", None)
        if protocol is not None:
            check_choice("protocol", protocol, ProtocolName)
        if (order := given.pop("label_order", None)) is not None:
            check_choice("label_order", order, LabelOrder)
        _check_form(list(given), protocol)
        if per_query is not None:
            check_per_query_path(per_query := Path(per_query).expanduser())
        return cls(open_truth(given), tuple(parse_measures(names, protocol)), per_query, order)

    @classmethod
    def required(cls, options: dict[str, Any]) -> "Judging":
        judging = cls.taken_from(options)
        if judging is None:
            raise SettingsError("this command needs --labels or --relevant")
        return judging

    def among(self, items: Roster | None, queries: Roster | None) -> "Judging":
        return replace(self, items=items, queries=queries)

    def rosters(self, scope: Scope) -> tuple[Roster, Roster]:
        """Of the items, and of the queries, which may be the same."""
        items = self.items or Roster.stored(scope.item_names, scope.item_ids)
        return items, (self.queries or Roster.stored(scope.query_names)) if scope.is_new else items

    @property
    def places(self) -> list[Folder | None]:
        """What an output must keep apart from."""
        written = [Folder.at(self.per_query)] if self.per_query else []
        return [*(source.place for source in self.sources.values()), *written]

    def check_apart(self, inputs: Iterable[Folder | None]) -> None:
        if self.per_query:
            check_apart(Folder.at(self.per_query), inputs)

    def stage(self, queries: int, depth: int, *, rankings: int, reading: int = 0) -> PlannedStage:
        """Scoring a batch, while the driver keeps each query's values under so many rankings."""
        measures = len(self.measures or default_measures(depth, depth))
        kept = 8 * queries * (measures * (rankings + 1) + 3)  # and tasks' own, and temporaries
        lists = [source for name, source in self.sources.items() if name in LIST_GRADES]
        batch = max(BATCH_ENTRIES, depth + sum(prod(source.shape[1:]) for source in lists))
        truth = max(source.read_bytes for source in self.sources.values())
        return PlannedStage("evaluate", 1, kept + batch * ENTRY_BYTES + truth + reading)

    def scorer(
        self, session: Session | None, scope: Scope, top: int, *, is_fixed: bool = False
    ) -> Scorer:
        """``top`` picks the default measures. If it ``is_fixed``, they leave room for junk.

        Without a session nothing is copied for tasks, as suits a dry run.
        """
        truth = self._truth(session, scope)
        truth.check()
        if is_fixed and not self.measures and top < scope.candidates:
            top -= most_junk(scope, truth)
        return Scorer.of(scope, truth, self.measures or default_measures(top, scope.candidates))

    def fingerprint(self) -> str:
        """Stands for the ground truth and the measures, so that no resumed job mixes two."""
        digest = hashlib.sha256(repr((self.measures, self.order)).encode())
        for name, source in self.sources.items():
            digest.update(repr((name, source.shape, source.dtype)).encode())
            with suppress(InputError):  # such ids were not joined by
                digest.update(str(Roster(source.ids()).fingerprint).encode())
            for values in map(source.read, source.pieces()):
                is_fixed_width = values.dtype.kind not in "OT"
                digest.update(values.tobytes() if is_fixed_width else str(values.tolist()).encode())
        return digest.hexdigest()[:16]

    def write(self, scope: Scope, evaluations: Mapping[str, Evaluation]) -> None:
        """The per-query file, if it was asked for. A key heads its evaluation's columns."""
        if self.per_query:
            columns = {
                f"{heading} {name}".strip(): values
                for heading, evaluation in evaluations.items()
                for name, values in evaluation.per_query.items()
            }
            names_of = self.rosters(scope)[1].names_of
            write_per_query(self.per_query, lambda rows: names_of(scope.query_ids(rows)), columns)

    def _truth(self, session: Session | None, scope: Scope) -> Truth:
        joined = join_truth(self.sources, scope, *self.rosters(scope), self.order)
        sources = {name: session.adopt(s) if session else s for name, s in joined.items()}
        if "labels" not in sources:
            return ListTruth(scope, {LIST_GRADES[name]: s for name, s in sources.items()})
        opened = {name: Labels(source) for name, source in sources.items()}
        labels = Labelling(opened["labels"], opened.get("query_labels"))
        if "cameras" not in sources:
            return ClassTruth(scope, labels)
        cameras = Labelling(opened["cameras"], opened.get("query_cameras"), "cameras")
        return CameraTruth(scope, labels, cameras)


def truth_sources(judging: Judging | None) -> list[Source]:
    """Their columns must not become features."""
    return list(judging.sources.values()) if judging else []


def _check_form(given: Sequence[str], protocol: str | None) -> None:
    forms = _FORMS.get(protocol, _USUAL_FORMS)
    for name in given:
        if _PROTOCOL_OF.get(name, protocol) != protocol:
            raise SettingsError(f"{flag(name)} needs --protocol {_PROTOCOL_OF[name]}")
    for needed, optional in forms:
        if set(needed) <= set(given):
            for name in set(given) - {*needed, *optional}:
                raise SettingsError(f"{flag(name)} does not go with {flag(needed[0])}")
            return
    asker = f"--protocol {protocol}" if protocol else flag(given[0]) if given else "measuring"
    begun = [needed for needed, optional in forms if set(given) & set(optional)]
    lacking = begun or [needed for needed, _ in forms]
    choices = " or ".join(" and ".join(map(flag, needed)) for needed in lacking)
    raise SettingsError(f"{asker} needs {choices}")
