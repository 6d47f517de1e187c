"""Sparse items with a change spliced in. They have no cells to keep, so all are searched again."""

import numpy as np
from scipy.sparse import csr_array, vstack

from dask_rerank.knn.sparse import SparseSpace
from dask_rerank.knn.sparse_items import SparseItems
from dask_rerank.storage.catalog import Catalog
from dask_rerank.updates.ids import Renumbering
from dask_rerank.updates.items import Added


def splice_sparse(items: Catalog, change: Renumbering, added: Added) -> SparseItems:
    old = SparseSpace(items)
    parts = [old.take_rows(np.arange(len(old)))]
    parts += [csr_array(vectors) for piece in added.pieces for _, vectors in added.read(piece)]
    origins = change.rows.backward(np.arange(change.rows.length))
    origins[change.added_rows] = len(old) + np.arange(len(change.added_rows))
    return SparseItems(vstack(parts, "csr")[origins], old.encoding)
