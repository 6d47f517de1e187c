"""Telling a matrix of distances or similarities from features."""

import numpy as np

from dask_rerank.formats.sources import Source
from dask_rerank.settings import MetricName

_FEWEST_ROWS, _CORNER_ROWS = 5, 32
_ROUNDING = 1e-5  # of the largest value


def implied_metric(source: Source) -> MetricName:
    """What a file is read with if no metric is given. Arrays from Python imply nothing."""
    return source.metric or ("precomputed" if source.address and _is_matrix(source) else "l2")


def _is_matrix(source: Source) -> bool:
    """Features are not square and dense with a zero diagonal, nor are they symmetric."""
    count = len(source)
    if source.shape != (count, count) or count < _FEWEST_ROWS or source.dtype.kind not in "iuf":
        return False
    rows = min(count, _CORNER_ROWS, max(_FEWEST_ROWS, source.working_rows))
    corner = source.read(slice(0, rows))[:, :rows].astype(float)
    others = corner[~np.eye(rows, dtype=bool)]
    if not np.isfinite(corner).all() or np.mean(others != 0) < 0.5 or np.ptp(corner) == 0:
        return False
    noise = _ROUNDING * np.abs(corner).max()
    is_hollow = np.abs(corner.diagonal()).max() <= noise < np.median(others)
    is_symmetric = np.abs(corner - corner.T).max() <= noise < np.ptp(others)
    return bool(is_hollow or is_symmetric)
