"""The job that turns a folder of 3D models into histograms of visual words."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, ceil_div, offsets_of, spans
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.formats.histograms import SHAPES
from dask_rerank.formats.ids import encoded
from dask_rerank.formats.sources import Source
from dask_rerank.pipeline.convert import commit_features, joined_classes
from dask_rerank.pipeline.inputs import places_of
from dask_rerank.pipeline.models import Batch, Models, check_names, read_models, refuse_broken
from dask_rerank.pipeline.roster import LabelOrder, Roster
from dask_rerank.pipeline.session import Record, Session
from dask_rerank.runtime.memory import MB
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import flag
from dask_rerank.shapes.folder import MeshFolder, class_folders
from dask_rerank.shapes.reading import import_trimesh
from dask_rerank.shapes.recipe import DESCRIPTOR_VERSION, ShapeRecipe
from dask_rerank.shapes.sift import LENGTH, opencv_threads_restored
from dask_rerank.shapes.views import PIXELS
from dask_rerank.shapes.vocabulary import SAMPLE_PER_WORD, Vocabulary
from dask_rerank.storage.bundles import read_bundle, write_bundle
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder, Location
from dask_rerank.storage.names import ITEM_NAMES, Names
from dask_rerank.storage.ownership import check_apart
from dask_rerank.storage.results import FEATURES, Output
from dask_rerank.storage.table import Table
from dask_rerank.storage.versions import digest

_WORK, _MODELS = "extracting", "models"
_TASK_MODELS = 8
_SAMPLE_MODELS = 400
_CHUNK_ENTRIES = 2**18


@dataclass(frozen=True)
class Extraction:
    """``known`` is the output of an earlier job, whose vocabulary this one uses."""

    meshes: MeshFolder
    recipe: ShapeRecipe
    known: Catalog | None
    labels: Source | None
    label_order: LabelOrder | None
    skip_broken: bool

    def classes(self, names: list[str]) -> Array | None:
        if self.labels is None:
            folders = class_folders(names)
            return None if folders is None else _utf8(folders)
        return joined_classes(Roster(_utf8(names)), self.labels, self.label_order, len(names))


def open_recipe(
    vocabulary: Location | None, settings: dict[str, Any]
) -> tuple[ShapeRecipe, Catalog | None]:
    """A stored vocabulary brings the settings that it was learnt with."""
    given = {name: value for name, value in settings.items() if value is not None}
    if vocabulary is None:
        return ShapeRecipe(**given), None
    output = Output(Folder.at(vocabulary), FEATURES)
    if not output.is_finished() or SHAPES not in (known := output.open()).facts:
        raise InputError(f"{vocabulary} holds no vocabulary; give an output of `extract`")
    facts = known.facts[SHAPES]
    if facts["version"] != DESCRIPTOR_VERSION:
        raise InputError(f"{vocabulary} has another release's descriptors; extract it again")
    for name, value in given.items():
        if value != (stored := facts["recipe"][name]):
            raise SettingsError(f"{vocabulary} was made with {flag(name)} {stored}, not {value}")
    return ShapeRecipe(**facts["recipe"]), known


def extract(session: Session, asked: Extraction, out: Location) -> Record:
    output, meshes = Output(Folder.at(out), FEATURES), asked.meshes
    check_apart(output.folder, places_of([asked.labels] if asked.labels else []))
    check_apart(output.folder, [asked.known.folder] if asked.known else [])
    if output.folder.contains(meshes.place):  # among the meshes, though, it harms none
        check_apart(output.folder, [meshes.place])
    output.check_writable()
    import_trimesh()
    names, faults = check_names(meshes.names)
    session.runner.reserve(_task_bytes(asked), "describing a model")
    with opencv_threads_restored(), output.locked():
        output.sweep(keep=_WORK)
        work = output.work(_WORK)
        session.check_shared(work)
        models = read_models(session.runner, meshes.root, names, work / _MODELS)
        faults |= models.faults
        if not models.names or (faults and not asked.skip_broken):
            refuse_broken(faults, models)
        classes = _classes(asked, models, names)
        session.runner.reserve(_task_bytes(asked) + models.largest_bytes, "describing a model")

        known = None if asked.known is None else Vocabulary.read(asked.known)
        key = digest([DESCRIPTOR_VERSION, asdict(asked.recipe), models.keys, _mark(known)])
        for stale in set(work.names()) - {_MODELS, key}:
            (work / stale).delete_all()
        staged = session.resume(work / key, partial(_described, asked, models, known))
        Names.write(staged, ITEM_NAMES, _utf8(models.names))
        if classes is not None:
            Names.write(staged, "labels", classes)
        return commit_features(
            session,
            output,
            staged,
            items=len(models.names),
            dimensions=len(staged["leaves"]),
            classes=None if classes is None else len(np.unique(classes)),
            skipped=dict(sorted(faults.items())),
            flat=models.flat,
            read_before=models.reused,
            settings=asdict(asked.recipe),
            inputs={"meshes": str(meshes.place)},
        )


def _utf8(texts: list[str]) -> Array:
    return encoded(np.array(texts, object), "the meshes' paths")


def _mark(known: Vocabulary | None) -> str | None:
    return None if known is None else known.fingerprint


def _classes(asked: Extraction, models: Models, listed: list[str]) -> Array | None:
    """Labels that go by position have a value for each file, also for one that is skipped."""
    labels = asked.labels
    if labels is None or (asked.label_order != "file" and labels.ids() is not None):
        return asked.classes(models.names)
    classes = asked.classes(listed)
    return None if classes is None else classes[np.isin(listed, models.names)]


def _task_bytes(asked: Extraction) -> int:
    recipe = asked.recipe
    describing = 24 * recipe.views * PIXELS**2 + 16 * recipe.points * LENGTH
    learning = 0 if asked.known else 3 * SAMPLE_PER_WORD * recipe.words * LENGTH
    return 96 * MB + max(describing, learning)  # the first part is for the libraries


def _described(asked: Extraction, models: Models, known: Vocabulary | None, job: Job) -> Catalog:
    recipe, staged = asked.recipe, Catalog(job.scratch("features"))
    vocabulary = _learnt(job, recipe, models) if known is None else known
    vocabulary.write(staged)
    staged.facts[SHAPES] = {
        "version": DESCRIPTOR_VERSION,
        "recipe": asdict(recipe),
        "vocabulary": vocabulary.fingerprint,
        "folder": str(asked.meshes.root),
    }
    batches, scratch = models.batches(_TASK_MODELS), job.scratch("histograms")
    count = partial(_count_words, recipe, staged, scratch)
    lengths = [done["lengths"] for done in job.map("describe", count, enumerate(batches))]

    starts = offsets_of(np.concatenate(lengths))
    staged.create("starts", starts.shape, "int64", _CHUNK_ENTRIES).write(0, starts)
    total, firsts = int(starts[-1]), starts[:-1:_TASK_MODELS]
    tables = {n: staged.create(n, (total,), "uint16", _CHUNK_ENTRIES) for n in ("words", "counts")}
    store = partial(_store_entries, scratch, firsts, tables)
    job.map("store features", store, spans(total, 16 * _CHUNK_ENTRIES))
    return staged


def _learnt(job: Job, recipe: ShapeRecipe, models: Models) -> Vocabulary:
    wanted = SAMPLE_PER_WORD * recipe.words
    count = min(len(models.names), max(_SAMPLE_MODELS, ceil_div(wanted, recipe.points)))
    chosen = np.sort(np.random.default_rng(recipe.seed).permutation(len(models.names))[:count])
    batches, scratch = models.batches(_TASK_MODELS, chosen), job.scratch("sample")
    sample = partial(_sample, recipe, min(ceil_div(wanted, count), recipe.points), scratch)
    job.map("sample", sample, enumerate(batches))
    [learnt] = job.map("learn vocabulary", partial(_learn, recipe, scratch), [len(batches)])
    return Vocabulary(**learnt)


def _sample(recipe: ShapeRecipe, points: int, scratch: Folder, task: tuple[int, Batch]) -> None:
    number, batch = task
    found = np.concatenate([recipe.descriptors(mesh, points) for mesh in batch])
    write_bundle(scratch, str(number), {"descriptors": found})


def _learn(recipe: ShapeRecipe, scratch: Folder, batches: int) -> dict[str, Array]:
    sample = np.concatenate([read_bundle(scratch, str(n))["descriptors"] for n in range(batches)])
    return Vocabulary.learn(sample, recipe.words, recipe.seed)._asdict()


def _count_words(
    recipe: ShapeRecipe, staged: Catalog, scratch: Folder, task: tuple[int, Batch]
) -> dict[str, Any]:
    (number, batch), vocabulary = task, Vocabulary.read(staged)
    found = (vocabulary.words_of(recipe.descriptors(mesh)) for mesh in batch)
    rows = [np.unique(words, return_counts=True) for words in found]
    words, counts = (np.concatenate(field).astype(np.uint16) for field in zip(*rows, strict=True))
    write_bundle(scratch, str(number), {"words": words, "counts": counts})
    return {"lengths": [len(row[0]) for row in rows]}


def _store_entries(scratch: Folder, firsts: Array, tables: dict[str, Table], span: slice) -> None:
    """``firsts`` says where each batch's entries start."""
    first, last = np.searchsorted(firsts, [span.start, span.stop - 1], "right") - 1
    batches = [read_bundle(scratch, str(number)) for number in range(first, last + 1)]
    for name, table in tables.items():
        values = np.concatenate([batch[name] for batch in batches])[span.start - firsts[first] :]
        table.write(span.start, values[: span.stop - span.start])
