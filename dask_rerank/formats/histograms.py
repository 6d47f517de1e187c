"""The sparse histograms that `extract` stores, read by rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.sources import Source
from dask_rerank.storage.catalog import Catalog

SHAPES = "shapes"  # the fact that tells them from other features
# It stands as the name of their columns, which `convert` and an index keep.
_VOCABULARY = "words of vocabulary "


@dataclass(frozen=True)
class Histograms:
    """Rows come dense: about a fifth of the words occur, too many for the sparse search to pay."""

    stored: Catalog

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.stored["starts"]) - 1, len(self.stored["leaves"])

    def __getitem__(self, rows: slice) -> Array:
        first, stop, _ = rows.indices(self.shape[0])
        starts = self.stored["starts"].read(slice(first, max(first, stop) + 1))
        entries, count = slice(int(starts[0]), int(starts[-1])), len(starts) - 1
        dense = np.zeros((count, self.shape[1]), np.uint16)
        owners = np.repeat(np.arange(count), np.diff(starts))
        dense[owners, self.stored["words"].read(entries)] = self.stored["counts"].read(entries)
        return dense


def histogram_source(name: str, stored: Catalog) -> Source:
    reader, columns = Histograms(stored), (_VOCABULARY + stored.facts[SHAPES]["vocabulary"],)
    source = Source.in_rows(name, reader, reader.shape, np.uint16, stored.folder)
    return replace(source, metric="l1", columns=columns)


def mesh_folder(source: object) -> str | None:
    """Where the models behind a source were, if it holds histograms."""
    reader = getattr(source, "reader", None)
    return reader.stored.facts[SHAPES]["folder"] if isinstance(reader, Histograms) else None


def check_vocabulary(source: Source, expected: Sequence[str] | Array) -> None:
    """Two vocabularies can have one size, and distances between their histograms mean nothing."""
    both = {str(names[0]) for names in (source.columns, expected) if len(names) == 1}
    if sum(name.startswith(_VOCABULARY) for name in both) == 2:
        raise InputError(
            f"{source.name} has another vocabulary than the items; extract its meshes with "
            "--vocabulary and the items' features"
        )
