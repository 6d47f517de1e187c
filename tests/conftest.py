import hypothesis
import pytest

from dask_rerank.cli.main import main
from dask_rerank.formats import sources
from dask_rerank.knn import geometry, layout
from dask_rerank.pipeline import search
from dask_rerank.ranking import split
from dask_rerank.runtime import gather, shuffle
from tests.support import Outcome

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    # Examples are small already, and shrinking whole jobs takes minutes.
    phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate],
    max_examples=25,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def run(*arguments):
        code = main([*map(str, arguments)])
        return Outcome(code, *capsys.readouterr())

    return run


# The fixtures below send small data down the paths of large data. They reach threads only.


@pytest.fixture
def deep_partitions(monkeypatch):
    """Many pieces of input, several levels of k-means, and routing through every level."""
    monkeypatch.setattr(sources, "PIECE_BYTES", 2**13)
    monkeypatch.setattr(geometry, "LEAF_BYTES", 2**12)
    monkeypatch.setattr(geometry, "CELL_ROWS", 16)
    monkeypatch.setattr(shuffle, "FAN_OUT", 4)
    monkeypatch.setattr(gather, "TASK_ROWS", 64)
    monkeypatch.setattr(layout, "FLAT_LIMIT", 8)


@pytest.fixture
def partial_regions(monkeypatch):
    """The local solver starts from only two blocks of the graph."""
    monkeypatch.setattr(geometry, "REGION_BLOCKS", 2)


@pytest.fixture
def split_by_rows(monkeypatch):
    """The global solver finds that the graph fits no worker."""
    monkeypatch.setattr(search, "whole_bytes", lambda graph: 2**60)
    monkeypatch.setattr(split, "PART_BLOCKS", 4)
    monkeypatch.setattr(geometry, "MAX_BLOCK_ROWS", 32)
