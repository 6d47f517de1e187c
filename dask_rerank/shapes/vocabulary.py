"""Visual words as a two-level tree of k-means, in which a search takes 2 sqrt(words) distances."""

import math
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64

from dask_rerank.arrays import Array, offsets_of, spans
from dask_rerank.kernels.grouping import members_of
from dask_rerank.kernels.kmeans import assign
from dask_rerank.storage.catalog import Catalog

SAMPLE_PER_WORD, _FEWEST_PER_WORD = 16, 4
_SAMPLE_PER_BRANCH = 256
_ITERATIONS = 10
_STEP = 2**15


class Vocabulary(NamedTuple):
    """The words of branch b are the ``leaves`` from ``leaf_starts[b]`` on. Centres are bytes."""

    branches: Array
    leaves: Array
    leaf_starts: Array

    @classmethod
    def learn(cls, sample: Array, words: int, seed: int) -> "Vocabulary":
        """About ``words`` words, or fewer if the sample cannot support them."""
        from sklearn.cluster import KMeans
        from threadpoolctl import threadpool_limits

        def centres(points: Array, count: int) -> Array:
            fitting = KMeans(
                count, init="random", n_init=1, max_iter=_ITERATIONS, random_state=seed
            )
            found: Array = fitting.fit(points.astype(np.float32)).cluster_centers_
            return found.round().astype(np.uint8)

        rows = np.unique(sample.view(f"V{sample.shape[1]}"))  # k-means cannot part copies
        np.random.default_rng(seed).shuffle(rows)
        sample = rows.view(np.uint8).reshape(len(rows), -1)
        words = max(1, min(words, len(sample) // _FEWEST_PER_WORD))
        count = math.isqrt(words)
        with threadpool_limits(1):  # with more threads, sums depend on their timing
            branches = centres(sample[: count * _SAMPLE_PER_BRANCH], count)
            members = _by_branch(sample, branches)
            # Words are shared out by the branches' sizes, so that all are about equally common.
            ends = np.rint(offsets_of([*map(len, members.values())]) * words / len(sample))
            shares = zip(members.values(), np.diff(ends).astype(int).clip(1), strict=True)
            leaves = [centres(sample[chosen], int(share)) for chosen, share in shares]
        return cls(branches[list(members)], np.concatenate(leaves), offsets_of([*map(len, leaves)]))

    @classmethod
    def read(cls, catalog: Catalog) -> "Vocabulary":
        return cls(*(catalog[name].read() for name in cls._fields))

    def write(self, catalog: Catalog) -> None:
        for name, values in self._asdict().items():
            catalog.create(name, values.shape, values.dtype.name, _STEP).write(0, values)

    @property
    def fingerprint(self) -> str:
        return xxh3_64(b"".join(values.tobytes() for values in self)).hexdigest()

    def words_of(self, descriptors: Array) -> Array:
        words = np.empty(len(descriptors), np.int64)
        for branch, chosen in _by_branch(descriptors, self.branches).items():
            first, stop = self.leaf_starts[branch : branch + 2]
            words[chosen] = first + _nearest(descriptors[chosen], self.leaves[first:stop])
        return words


def _by_branch(descriptors: Array, branches: Array) -> dict[int, Array]:
    nearest = [_nearest(descriptors[part], branches) for part in spans(len(descriptors), _STEP)]
    return members_of(np.concatenate(nearest))


def _nearest(descriptors: Array, centres: Array) -> Array:
    # Sums of squares of bytes are exact in float32, so every machine finds the same word.
    return assign(descriptors.astype(np.float32), centres.astype(np.float32))
