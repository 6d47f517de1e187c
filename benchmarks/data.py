"""Data for the benchmarks: public sets from a folder, and generated ones of any size."""

import gzip
from pathlib import Path

import numpy as np
import zarr

CLUSTER_ITEMS = 20_000
SHEET_DIMENSIONS = 16
_CHUNK_ROWS = 20_000


def fashion_mnist(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The 60,000 training images (Xiao, Rasul and Vollgraf) as float32, and their labels."""

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    return images.astype(np.float32), read("train-labels-idx1-ubyte.gz", 8)


class Mixture:
    """Clusters of 20,000 items, each a noisy 16-dimensional Gaussian sheet, in random order."""

    def __init__(self, items: int, width: int = 128) -> None:
        rng, clusters = np.random.default_rng(0), max(1, items // CLUSTER_ITEMS)
        self.width = width
        self.centres = 0.5 * rng.standard_normal((clusters, width), np.float32)
        self.bases = rng.standard_normal((clusters, SHEET_DIMENSIONS, width), np.float32) / 4

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        clusters = rng.integers(len(self.centres), size=count)
        points = self.centres[clusters] + 0.1 * rng.standard_normal((count, self.width), np.float32)
        for cluster in np.unique(clusters):
            members = np.flatnonzero(clusters == cluster)
            latent = rng.standard_normal((len(members), SHEET_DIMENSIONS), np.float32)
            points[members] += latent @ self.bases[cluster]
        return points


class Gaussian(Mixture):
    """One 16-dimensional Gaussian that holds every item, so that no partition fits it."""

    def __init__(self, items: int) -> None:
        super().__init__(1, SHEET_DIMENSIONS)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((count, self.width), np.float32)


class Sheet(Mixture):
    """One of the mixture's clusters, holding every item."""

    def __init__(self, items: int) -> None:
        super().__init__(1)


def write_generated(store: object, source: Mixture, items: int, dtype: str = "float32") -> None:
    shape, rng = (items, source.width), np.random.default_rng(1)
    chunk_rows = _CHUNK_ROWS * 128 // source.width
    array = zarr.create_array(
        store, shape=shape, dtype=dtype, chunks=(chunk_rows, source.width), overwrite=True
    )
    for first in range(0, items, chunk_rows):
        array[first : first + chunk_rows] = source.draw(min(chunk_rows, items - first), rng)
