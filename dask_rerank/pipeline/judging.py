"""The options that say what is relevant and what to measure, checked and opened."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dask_rerank.errors import SettingsError
from dask_rerank.evaluation.classes import CameraTruth, ClassTruth, Labelling
from dask_rerank.evaluation.labels import Labels
from dask_rerank.evaluation.measures import Measure, ProtocolName, default_measures, parse_measures
from dask_rerank.evaluation.relevance import ListTruth
from dask_rerank.evaluation.scoring import BATCH_ENTRIES, ENTRY_BYTES, Scorer, most_junk
from dask_rerank.evaluation.summary import Evaluation
from dask_rerank.evaluation.truth import HARD, JUNK, RELEVANT, Scope, Truth
from dask_rerank.formats.id_lists import open_id_lists
from dask_rerank.formats.per_query import check_per_query_path, write_per_query
from dask_rerank.formats.sources import Source, open_source
from dask_rerank.pipeline.plan import PlannedStage
from dask_rerank.pipeline.session import Session
from dask_rerank.settings import check_choice, flag
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.ownership import check_apart

_LABELS = ("labels", "query_labels")
_CAMERAS = ("cameras", "query_cameras")
_LIST_GRADES = {"relevant": RELEVANT, "easy": RELEVANT, "hard": HARD, "junk": JUNK}
_TRUTH = (*_LABELS, *_CAMERAS, *_LIST_GRADES)
_OPTIONS = (*_TRUTH, "measures", "protocol", "per_query")
_PROTOCOL_OF = dict.fromkeys(_CAMERAS, "reid") | dict.fromkeys(("easy", "hard"), "revisited")

# The ways to give ground truth: the options that each needs, and those that it may have.
_USUAL_FORMS = [(("labels",), _LABELS), (("relevant",), ("junk",))]
_FORMS: dict[str | None, list[tuple[tuple[str, ...], tuple[str, ...]]]] = {
    "reid": [(("labels", "cameras"), _LABELS + _CAMERAS)],
    "revisited": [(("easy", "hard"), ("junk",))],
}


@dataclass(frozen=True)
class Judging:
    """``sources`` holds the ground truth by option. No measures means the default ones."""

    sources: dict[str, Source]
    measures: tuple[Measure, ...]
    per_query: Path | None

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
        _check_form(list(given), protocol)
        if per_query is not None:
            check_per_query_path(per_query := Path(per_query).expanduser())
        sources = {name: _open(name, value) for name, value in given.items()}
        return cls(sources, tuple(parse_measures(names, protocol)), per_query)

    @classmethod
    def required(cls, options: dict[str, Any]) -> "Judging":
        judging = cls.taken_from(options)
        if judging is None:
            raise SettingsError("this command needs --labels or --relevant")
        return judging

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
        lists = [source for name, source in self.sources.items() if name in _LIST_GRADES]
        batch = max(BATCH_ENTRIES, depth + sum(source.shape[1] for source in lists))
        truth = max(source.read_bytes for source in self.sources.values())
        return PlannedStage("evaluate", 1, kept + batch * ENTRY_BYTES + truth + reading)

    def scorer(self, session: Session, scope: Scope, top: int, *, is_fixed: bool = False) -> Scorer:
        """``top`` picks the default measures. If it ``is_fixed``, they leave room for junk."""
        truth = self._truth(session, scope)
        truth.check()
        if is_fixed and not self.measures and top < scope.candidates:
            top -= most_junk(scope, truth)
        return Scorer.of(scope, truth, self.measures or default_measures(top, scope.candidates))

    def fingerprint(self) -> str:
        """Stands for the ground truth and the measures, so that no resumed job mixes two."""
        digest = hashlib.sha256(repr(self.measures).encode())
        for name, source in self.sources.items():
            digest.update(repr((name, source.shape, source.dtype)).encode())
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
            write_per_query(self.per_query, scope.query_ids, columns)

    def _truth(self, session: Session, scope: Scope) -> Truth:
        sources = {name: session.adopt(source) for name, source in self.sources.items()}
        if "labels" not in sources:
            return ListTruth(scope, {_LIST_GRADES[name]: s for name, s in sources.items()})
        opened = {name: Labels(source) for name, source in sources.items()}
        labels = Labelling(opened["labels"], opened.get("query_labels"))
        if "cameras" not in sources:
            return ClassTruth(scope, labels)
        cameras = Labelling(opened["cameras"], opened.get("query_cameras"), "cameras")
        return CameraTruth(scope, labels, cameras)


def _open(name: str, value: Any) -> Source:
    if name in _LIST_GRADES:
        return open_id_lists(value, f"{name} lists")
    return open_source(value, name.replace("_", " "))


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
