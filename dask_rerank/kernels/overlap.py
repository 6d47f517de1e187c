"""How much weight sparse vectors share, through an inverted index."""

import numpy as np

from dask_rerank.arrays import Array, Lists
from dask_rerank.kernels.compiler import kernel


def shared_weights(
    vectors: Lists, starts: Array, holders: Array, weights: Array, most: int
) -> Lists:
    """For each vector, the ``most`` or fewer that it overlaps, with the sums of their minima.

    ``vectors.positions`` number the rows of the inverted index, which list the ``holders`` of
    each dimension with their ``weights``.
    """
    found = Lists.empty(len(vectors.positions), most)
    slots = np.empty(1 << (2 * most).bit_length(), np.int32)
    positions, values = (np.ascontiguousarray(field) for field in vectors)
    return found.first(_accumulate(positions, values, starts, holders, weights, slots, found))


@kernel
def _accumulate(
    rows: Array,
    values: Array,
    starts: Array,
    holders: Array,
    weights: Array,
    slots: Array,
    found: Lists,
) -> int:
    longest, mask = 0, len(slots) - 1
    for query in range(len(rows)):
        slots[:], count = -1, 0
        for place, row in enumerate(rows[query]):
            for entry in range(starts[row], starts[row + 1]):
                slot = holders[entry] * 40503 >> 4 & mask
                while slots[slot] >= 0 and found.positions[query, slots[slot]] != holders[entry]:
                    slot = slot + 1 & mask
                if slots[slot] < 0:
                    slots[slot], found.positions[query, count] = count, holders[entry]
                    count += 1
                found.values[query, slots[slot]] += min(values[query, place], weights[entry])
        longest = max(longest, count)
    return longest
