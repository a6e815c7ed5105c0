"""How much of the observed spread the update reproduces.

It has the observed spread only in the kept directions. In a dropped one it has the predicted spread, which is σ
times that, and where the model cannot go it has none.
"""

from collections.abc import Sequence

import numpy as np

from ..algorithms.subspace import Subspace
from ..algorithms.whitened import WhitenedModel
from ..core.inputs import Floats

LEAST_SHARE = 0.8  # of a table's standard deviation
LEADING_VARIANCE = 0.9  # the share of a standardized table's variance that its leading modes hold


def joint_table(tables: Sequence[Floats | None], sizes: Sequence[int]) -> Floats | None:
    """One table with the spread of several sets of sensors. The columns of a set with no table are constant.

    Tables of one length are taken for the same specimens, read at several times or under several loads.
    Others are taken as independent.
    """
    lengths = sorted({len(table) for table in tables if table is not None})
    if not lengths:
        return None
    joint = np.zeros((sum(lengths), sum(sizes)))
    for table, columns in zip(tables, np.split(joint, np.cumsum(sizes)[:-1], axis=1), strict=True):
        if table is not None:
            top = sum(lengths[: lengths.index(len(table))])
            columns[top : top + len(table)] = (table - table.mean(axis=0)) * np.sqrt(
                (len(joint) - 1) / (len(table) - 1)
            )
    return joint


def reproduced_share(model: WhitenedModel, subspace: Subspace, rank: int) -> float:
    """The update's variance over the observed one, averaged over the data. NaN if there is no list of them.

    Raises:
        ValueError: If the observed density was fitted to a table, and the update falls short of the table.
    """
    data = model.forward.data
    if data is None:
        return np.nan
    spreads = np.where(np.arange(len(subspace.sigma)) < rank, 1, subspace.sigma)
    if data.table is None and not data.correlated:
        return float(np.sum(spreads**2) / data.size)
    directions = subspace.data_directions
    if directions is None:
        directions = model.jacobian(subspace.point, subspace.directions) / subspace.sigma
    root = data.color(directions * spreads) / np.sqrt(data.variances)[:, None]
    if data.table is not None:
        _require_spread((data.table - data.table.mean(axis=0)) / np.sqrt(data.variances), root)
    return float(np.sum(root**2) / data.size)


def _require_spread(table: Floats, root: Floats) -> None:
    """Both are standardized, and the update's data have the covariance root · rootᵀ."""
    _, spreads, modes = np.linalg.svd(table / np.sqrt(len(table) - 1), full_matrices=False)
    leading = 1 + np.searchsorted(np.cumsum(spreads**2), LEADING_VARIANCE * np.sum(spreads**2))
    shares = {
        "at the sensor of column {}": np.where(table.any(axis=0), np.linalg.norm(root, axis=1), np.inf),
        "in its leading mode {}": np.linalg.norm(modes[:leading] @ root, axis=1) / spreads[:leading],
    }
    place, share = min(shares.items(), key=lambda item: item[1].min())
    if share.min() < LEAST_SHARE:
        raise ValueError(
            f"The update would have only {share.min():.0%} of the table's spread {place.format(share.argmin())}, "
            "so it would be too narrow. A Gaussian fit does that when readings are noisy, are nearly as many as the "
            "specimens, are fitted one time or load at a time, or vary more than the initial density predicts. "
            "Give the table to mud.Population instead."
        )
