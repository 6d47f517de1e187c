"""The settings that make two models' histograms comparable."""

from dataclasses import dataclass, fields

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.settings import MAX_DIMENSIONS, check_count
from dask_rerank.shapes.mesh import Mesh
from dask_rerank.shapes.sift import describe
from dask_rerank.shapes.views import depth_images

# Raise it with any change to posing, rendering or describing: stored vocabularies no longer fit.
DESCRIPTOR_VERSION = 1
_LIMITS = {
    "views": (6, 162),
    "points": (100, 65_535),  # a count takes 16 bits
    "words": (2, MAX_DIMENSIONS - 256),  # each branch may add one
    "seed": (0,),
}


@dataclass(frozen=True)
class ShapeRecipe:
    views: int = 42
    points: int = 12_600
    words: int = 30_000
    seed: int = 0

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            object.__setattr__(self, name, check_count(name, getattr(self, name), *_LIMITS[name]))

    def descriptors(self, mesh: Mesh, count: int | None = None) -> Array:
        """Every model has the same random numbers, so that its name and row change nothing."""
        rng = np.random.default_rng(self.seed)
        return describe(depth_images(mesh, self.views), count or self.points, rng)
