"""3D models: the accuracy and speed of `extract`, and Ohbuchi and Kurita's experiment on them."""

import shutil
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.harness import command, megabytes, stage_table, table
from dask_rerank import evaluate, extract, neighbors, rerank
from dask_rerank.shapes.folder import list_meshes
from dask_rerank.shapes.reading import MeshFile, import_trimesh
from dask_rerank.shapes.recipe import ShapeRecipe
from dask_rerank.shapes.sift import describe
from dask_rerank.shapes.views import depth_images
from dask_rerank.shapes.vocabulary import Vocabulary
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.results import FEATURES, Output

SETS = ("shrec11", "psb_test")
MEASURES = ("map", "first-tier", "nn")
NEIGHBORS, WINDOWS = (2, 3, 5, 7, 10, 20), (0, 2, 5, 10, 20, 40)
_PROFILED_MODELS = 30


def main(options: Namespace) -> None:
    for name in SETS:
        features = _features(options, name)
        header = ("Metric", *(f"{m} {x}" for m in ("plain", "auto") for x in MEASURES))
        rows = [_plain_and_auto(features, metric) for metric in ("l1", "l0.5", "kld")]
        table(f"{name}, %", (*header, "Seconds", "CPU seconds"), rows)
        _sweep(name, features)


def copies(options: Namespace) -> None:
    """Each copy is turned at random, scaled by 0.01 to 100, moved, and saved as float32 STL."""

    def row(name: str) -> tuple:
        features, root, folder = _features(options, name), options.meshes / name, options.scratch
        rng = np.random.default_rng(0)
        for each in _spread(root, options.models):
            vertices, faces = MeshFile.read(root, each).triangles()
            turned = Rotation.random(rng=rng).apply(vertices) + rng.uniform(-5, 5, 3)
            copy = import_trimesh().Trimesh(turned * 10 ** rng.uniform(-2, 2), faces, process=False)
            (path := folder / name / f"{each}.stl").parent.mkdir(parents=True, exist_ok=True)
            copy.export(path)
        extract(folder / name, folder / "copies", vocabulary=features)
        both = (rerank(features, folder / "copies", top=1, method=m) for m in ("plain", "auto"))
        hits = [found.ids[:, 0] + ".stl" == found.query_ids for found in both]
        return name, len(hits[0]), *(float(100 * each.mean()) for each in hits)

    table(
        "Copies that find their original first, %",
        ("Set", "Copies", "plain", "auto"),
        map(row, SETS),
    )


def speed(options: Namespace) -> None:
    """Whole commands at the default settings, with start-up and the vocabulary."""
    root, folder, out = (
        options.meshes / SETS[-1],
        options.scratch / "meshes",
        options.scratch / "out",
    )
    names = _spread(root, options.models)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / name, folder / name)
    record = command("extract", folder, "--out", out, "--threads", 2)
    count, peak = record["items"], megabytes(record["largest_process"])
    row = count, record["wall"], count / record["wall"], record["cpu"] / count, peak
    header = ("Models", "Seconds", "Models a second", "CPU seconds a model", "Peak MB")
    table(f"extract on two threads, from {SETS[-1]}", header, [row])
    stage_table("Its stages", record)
    vocabulary = Vocabulary.read(Output(Folder.at(out), FEATURES).open())
    steps = _profile(root, _spread(root, _PROFILED_MODELS), vocabulary)
    table("One model on one thread", ("Step", "CPU ms"), steps)


def _features(options: Namespace, name: str) -> Path:
    out = (options.features or options.scratch) / f"{name}.zarr"
    if not (out / "zarr.json").exists():
        stage_table(f"extract {name}", command("extract", options.meshes / name, "--out", out))
    return out


def _spread(root: Path, count: int) -> list[str]:
    names = list_meshes(root)
    return [names[n] for n in np.unique(np.linspace(0, len(names) - 1, count).astype(int))]


def _plain_and_auto(features: Path, metric: str) -> tuple:
    flags = [text for measure in MEASURES for text in ("--measure", measure)]
    record = command(
        "run", features, "--labels", features, "--metric", metric, "--top", "all", *flags
    )
    values = (100 * record[side][measure] for side in ("before", "after") for measure in MEASURES)
    return metric, *values, record["wall"], record["cpu"]


def _sweep(name: str, features: Path) -> None:
    # One matrix serves every setting, and on graphs this small the global solver is faster.
    count = len(Output(Folder.at(features), FEATURES).open()["starts"]) - 1
    nearest, matrix = neighbors(features, count - 1), np.zeros((count, count), np.float32)
    np.put_along_axis(matrix, nearest.indices, nearest.distances, axis=1)

    def scored(k: int, w: int) -> float:
        settings = {"method": "trusted", "graph_k": k, "window": w, "solver": "global"}
        found = rerank(matrix, metric="precomputed", top="all", **settings)
        return 100 * evaluate(found, features, ["map"])["map"]

    scores = {(k, w): scored(k, w) for k, w in product(NEIGHBORS, WINDOWS)}
    header = ("k", *(f"w = {w}" if w else "mr" for w in WINDOWS))
    rows = ((k, *(scores[k, w] for w in WINDOWS)) for k in NEIGHBORS)
    table(f"{name}: mAP of mr and trusted under l1, %", header, rows)


def _profile(root: Path, names: list[str], vocabulary: Vocabulary) -> Iterator[tuple]:
    recipe, seconds = ShapeRecipe(), Counter[str]()
    steps: dict[str, Callable] = {
        "Read, check and pose": lambda name: MeshFile.read(root, name).model(),
        "Render": lambda mesh: depth_images(mesh, recipe.views),
        "SIFT": lambda images: describe(images, recipe.points, np.random.default_rng(0)),
        "Find words": vocabulary.words_of,
    }
    for is_warm, value in [(False, names[0]), *((True, name) for name in names)]:
        for step, function in steps.items():
            started = time.thread_time()
            value = function(value)
            seconds[step] += is_warm * (time.thread_time() - started)
    return ((step, 1000 * total / len(names)) for step, total in seconds.items())
