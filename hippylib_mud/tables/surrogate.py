"""A sparse polynomial through samples of one output, which stands in for the model between them."""

import numpy as np
import scipy.linalg

from ..core.inputs import Floats

_MAX_FULL_QUADRATIC = 15  # parameters; with more, the second-order terms must earn their place like the rest
_MAX_ADDED = 300  # terms beyond the first set
_SAMPLES_PER_TERM = 4
_SHORTLIST, _BATCH = 120, 30  # candidates that are examined in one round, and that may join in it
_SIGNIFICANCE = 20.0  # a term must explain this many residual variances, which the best of 10⁴ idle ones rarely does
_DECADE = 10.0  # a positive parameter that spans this factor may act through its logarithm


class Surrogate:
    """A polynomial fitted to `values` at the rows of `points`, grown until its residual is below `accuracy`.

    Each new term is an earlier term times a factor: a parameter, its logarithm, the direction of the linear
    trend, or the square of one of those. So the degree rises only where the model needs it.
    """

    def __init__(self, points: Floats, values: Floats, accuracy: float, box: tuple[Floats, Floats]) -> None:
        size, dimension = points.shape
        self._logged = (box[0] > 0) & (box[1] > _DECADE * box[0])
        variables = self._variables(points)
        self._middle, self._scale = variables.mean(axis=0), variables.std(axis=0)
        self._scale[self._scale == 0] = 1
        z = (variables - self._middle) / self._scale
        slope = np.linalg.lstsq(z[:, :dimension], values - values.mean(), rcond=None)[0]
        self._trend = slope / (np.std(z[:, :dimension] @ slope) or 1)

        factors = self._factors(points)
        self._terms = [(0, factor) for factor in range(dimension)]  # (earlier term, factor); term 0 is the constant
        if dimension <= _MAX_FULL_QUADRATIC and size > _SAMPLES_PER_TERM * (dimension + 1) ** 2:
            self._terms += [(1 + i, j) for i in range(dimension) for j in range(i + 1)]
        limit = min(len(self._terms) + _MAX_ADDED, size // _SAMPLES_PER_TERM)
        design = self._design(factors)
        basis = scipy.linalg.orth(design.T)
        while len(self._terms) < limit:
            residual = values - basis @ (values @ basis)
            if residual.std() <= accuracy:
                break
            terms, directions = _best_terms(design, factors, basis, residual)
            if not terms:
                break
            self._terms += terms
            design, basis = self._design(factors), np.column_stack([basis, *directions])
        norms = np.linalg.norm(design, axis=1) + np.finfo(float).tiny
        self._coefficients = scipy.linalg.lstsq(design.T / norms, values, lapack_driver="gelsy")[0] / norms

    def __call__(self, points: Floats) -> Floats:
        """The polynomial at each row, which must lie in the box."""
        return self._coefficients @ self._design(self._factors(points))

    def _variables(self, points: Floats) -> Floats:
        return np.c_[points, np.log(points[:, self._logged])]

    def _factors(self, points: Floats) -> Floats:
        z = ((self._variables(points) - self._middle) / self._scale).T
        z = np.vstack([z, self._trend @ z[: len(self._trend)]])
        return np.vstack([z, z**2 - 1])

    def _design(self, factors: Floats) -> Floats:
        """One row for each term, with its value at each point."""
        design = np.ones((1 + len(self._terms), factors.shape[1]))
        for row, (earlier, factor) in enumerate(self._terms, start=1):
            design[row] = design[earlier] * factors[factor]
        return design


def _best_terms(
    design: Floats, factors: Floats, basis: Floats, residual: Floats
) -> tuple[list[tuple[int, int]], list[Floats]]:
    """The products that explain most of the residual, and the orthonormal directions that they add to `basis`."""
    norms = np.sqrt(design**2 @ (factors**2).T) + np.finfo(float).tiny
    promise = np.abs((design * residual) @ factors.T) / norms
    earlier, factor = np.unravel_index(np.argsort(-promise, axis=None)[:_SHORTLIST], promise.shape)
    candidates = design[earlier] * factors[factor] / norms[earlier, factor, None]
    for _ in range(2):  # one pass leaves round-off along the basis
        candidates -= (candidates @ basis) @ basis.T

    terms, directions = [], []
    for _ in range(_BATCH):
        squares = np.einsum("cn,cn->c", candidates, candidates)
        gains = (candidates @ residual) ** 2 / np.where(squares > 1e-12, squares, np.inf)
        best = int(gains.argmax())
        if gains[best] <= _SIGNIFICANCE * residual.var():
            break
        direction = candidates[best] / np.sqrt(squares[best])
        residual = residual - direction * (direction @ residual)
        candidates -= np.outer(candidates @ direction, direction)
        terms.append((int(earlier[best]), int(factor[best])))
        directions.append(direction)
    return terms, directions
