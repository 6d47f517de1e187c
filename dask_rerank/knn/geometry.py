"""How items are cut into chunks, blocks and tasks.

These sizes follow from the data's shape alone. So results are the same on any cluster, and a
job can resume with other workers or another memory limit.
"""

from dask_rerank.arrays import power_of_two, spans

CELL_ROWS = 192
MAX_BLOCK_ROWS = 4096
REGION_BLOCKS = 32  # a budgeted solve keeps to this many, whatever the memory
GROUP_CELLS = 12
SAMPLE_BYTES = 64 * 2**20
LEAF_BYTES = 32 * 2**20
_CHUNK_BYTES = 2 * 2**20
_TASK_ENTRIES = 2**20 + 2**18  # list entries that one task makes


def block_rows(count: int) -> int:
    """Rows in a block of the graph, and in a chunk of most tables."""
    return power_of_two(count / 6, 256, MAX_BLOCK_ROWS)


def feature_chunk_rows(count: int, width: int) -> int:
    return power_of_two(_CHUNK_BYTES / (4 * width), 32, block_rows(count))


def leaf_rows(width: int) -> int:
    """The most items that one task clusters in memory."""
    return min(max(LEAF_BYTES // (4 * width), 2 * CELL_ROWS), 2**17)


def sample_rows(count: int, width: int) -> int:
    """Items from which partitions are learnt."""
    return min(count, max(count // 16, 2**13), max(SAMPLE_BYTES // (4 * width), 16))


def task_rows(count: int, length: int) -> int:
    """Rows for a task that makes lists of this length."""
    most = power_of_two(count / 24, block_rows(count), 4 * MAX_BLOCK_ROWS)
    return power_of_two(_TASK_ENTRIES / max(length, 1), 1, most)


def list_chunk_rows(count: int, length: int) -> int:
    return min(block_rows(count), task_rows(count, length))


def task_spans(count: int, length: int) -> list[slice]:
    return spans(count, task_rows(count, length))
