"""What a job will need, worked out from shapes and settings before any data is read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from dask_rerank.arrays import Array, ceil_div
from dask_rerank.formats.sources import PIECE_BYTES, Source
from dask_rerank.graph import build as graph_build
from dask_rerank.graph.stored import EDGE_BYTES
from dask_rerank.knn import arrangement, geometry
from dask_rerank.knn.effort import exact_is_cheap
from dask_rerank.knn.space import BATCH_PROBES
from dask_rerank.ranking import local
from dask_rerank.ranking.methods import Method
from dask_rerank.runtime.memory import limit_for
from dask_rerank.runtime.runner import Runner
from dask_rerank.settings import Settings

# Bytes that a task holds for each list entry that it handles, temporaries included.
_NEIGHBOR_ENTRY, _GRAPH_ENTRY, _RESULT_ENTRY = 48, 110, 64
_CHANGE_ENTRY = 96  # for each id that an update names
_SPARSE_ENTRY = 48  # the driver encodes the matrix
_STORED_ENTRY, _STORED_RESULT = 8, 16


@dataclass(frozen=True)
class PlannedStage:
    name: str
    tasks: int
    task_bytes: int
    stored_bytes: int = 0
    scratch_bytes: int = 0


@dataclass
class Plan:
    """Estimates. Task counts are those of each stage's main step."""

    facts: dict[str, Any] = field(default_factory=dict)
    stages: list[PlannedStage] = field(default_factory=list)

    @property
    def disk_bytes(self) -> int:
        scratch = max((stage.scratch_bytes for stage in self.stages), default=0)
        return sum(stage.stored_bytes for stage in self.stages) + scratch

    def reserve(self, runner: Runner) -> "Plan":
        """Share out the memory limit, or refuse the job."""
        largest = max(self.stages, key=lambda stage: stage.task_bytes)
        runner.reserve(largest.task_bytes, f"the stage {largest.name!r} of this job")
        return self

    def describe(self, runner: Runner) -> dict[str, Any]:
        return self.facts | {
            "workers": runner.scheduler.workers,
            "threads": runner.budget.threads,
            "memory_limit": runner.budget.limit,
            "least_memory_limit": limit_for(max(stage.task_bytes for stage in self.stages)),
            "disk_bytes": self.disk_bytes,
            "stages": [vars(stage) for stage in self.stages],
        }

    def ids(self, ids: Array | None) -> "Plan":
        """The driver holds them, and sorts them to join other files."""
        return self if ids is None else self._add("match ids", 1, 3 * ids.nbytes + 24 * len(ids))

    def reading(self, source: Source) -> "Plan":
        converted = min(len(source), source.working_rows) * source.shape[1] * 4
        size = source.read_bytes + 4 * converted
        copied = len(source) * source.row_bytes * source.streamed
        return self._add("check input", len(source.pieces()), size, scratch=copied)

    def neighbors(self, count: int, width: int, settings: Settings, length: int) -> "Plan":
        features, length = 4 * count * width, max(1, min(length, count - 1))
        matrix = settings.metric == "precomputed"
        exact = (
            matrix or settings.exact or (settings.exact is None and exact_is_cheap(count, width))
        )
        engine = f"approximate ({settings.engine})"
        if settings.exact is None:
            engine += ", or exact if a sample shows that to be as fast"
        self.facts |= {"items": count, "dimensions": width, "engine": "exact" if exact else engine}
        self.facts |= _blocks(count)
        held = max(min(count, geometry.leaf_rows(width)), geometry.sample_rows(count, width))
        held *= 4 * width * (not matrix)
        tasks = ceil_div(features, geometry.LEAF_BYTES)
        self._add(
            "partition", tasks, 3 * held + 1, features + 4 * count, 2 * features * (not matrix)
        )
        rows = min(geometry.task_rows(count, length), count)
        size = 5 * min(rows * 4 * width, PIECE_BYTES) + rows * length * _NEIGHBOR_ENTRY
        if not exact:  # each query's cells, and each cell's queries
            size += 8 * min(BATCH_PROBES, rows * count // (2 * geometry.CELL_ROWS))
        if settings.engine == "pynndescent":
            size += 4 * rows * 4 * width + 4 * rows * length * _NEIGHBOR_ENTRY + 2**28
        return self._add(
            "find neighbors", ceil_div(count, rows), size, count * length * _STORED_ENTRY
        )

    def given(self, source: Source, length: int) -> "Plan":
        return self._arranged(source.shape, "given", length, len(source) * source.shape[1] * 4)

    def sparse(self, shape: tuple[int, ...], entries: int, length: int) -> "Plan":
        self._add("check input", 1, _SPARSE_ENTRY * entries + 1)
        return self._arranged(shape, "exact, on sparse rows", length, _STORED_ENTRY * entries)

    def _arranged(self, shape: tuple[int, ...], engine: str, length: int, stored: int) -> "Plan":
        count, width = shape
        self.facts |= {"items": count, "dimensions": width, "engine": engine} | _blocks(count)
        rows, lists = min(geometry.task_rows(count, length), count), count * length * _STORED_ENTRY
        size = 5 * PIECE_BYTES + rows * length * _NEIGHBOR_ENTRY
        self._add("find neighbors", ceil_div(count, rows), size, stored + lists, 2 * lists)
        return self._add("partition", 1, count * arrangement.ITEM_BYTES + PIECE_BYTES)

    def graph(self, count: int, method: Method) -> "Plan":
        length, needs = min(method.list_length, count), method.needs(count)
        if needs.building:
            rows = min(geometry.task_rows(count, length), count)
            size = needs.building + rows * length * _NEIGHBOR_ENTRY
            self._add("normalize", ceil_div(count, rows), size, needs.stored)
        if not method.stored_per_item:
            return self
        length = min(method.graph_depth, count)
        rows = min(graph_build.task_rows(count, length), count)
        size = max(rows * length * _GRAPH_ENTRY, _region_bytes(count, method))
        stored = count * min(method.stored_per_item, 3 * count) * EDGE_BYTES
        return self._add(
            "build graph", ceil_div(count, rows), size, stored, 2 * count * length * 14
        )

    def ranking(self, count: int, method: Method, queries: int, top: int) -> "Plan":
        self.facts |= {"queries": queries, "top": top}
        length = max(top, min(method.list_length, count))
        rows = min(geometry.task_rows(queries, length), queries)
        size = _region_bytes(count, method) + rows * length * _RESULT_ENTRY + 2 * PIECE_BYTES
        size += method.needs(count).ranking
        stored = queries * top * _STORED_RESULT
        return self._add("rank", ceil_div(queries, rows), size, stored, 2 * stored)

    def update(self, method: Method, added: Sequence[Source], changes: int) -> "Plan":
        """At worst an update partitions and searches afresh, so it needs what a build needs."""
        count = len(method.space) + (len(added[0]) if added else 0)
        for source in added:
            self.reading(source)
        for space, settings in zip(method.spaces, method.settings.descriptors, strict=True):
            width, length = space.encoding.stored_width, method.list_length
            if space.encoding.sparse:  # added rows are taken to be as full as the others
                self.sparse(
                    (count, width), len(space.items["values"]) * count // len(space), length
                )
            else:
                self.neighbors(count, width, settings, length)
        return self._add("match ids", 1, _CHANGE_ENTRY * changes + 1).graph(count, method)

    def _add(self, name: str, tasks: int, size: int, stored: int = 0, scratch: int = 0) -> "Plan":
        self.stages.append(PlannedStage(name, tasks, size, stored, scratch))
        return self


def _blocks(count: int) -> dict[str, int]:
    rows = geometry.block_rows(count)
    return {"block_rows": rows, "blocks": ceil_div(count, rows)}


def _region_bytes(count: int, method: Method) -> int:
    rows = min(count, geometry.REGION_BLOCKS * geometry.block_rows(count))
    edges = min(method.edges_per_item, count)
    return rows * (local.NODE_BYTES + edges * EDGE_BYTES) if edges else 0
