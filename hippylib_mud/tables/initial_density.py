"""The initial density of a table of samples: the one supplied, or what the samples show of it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.special

from ..core.inputs import Floats
from .density import MAX_DIMENSION, Density, estimate_density
from .rows import effective_size

_SIGNIFICANCE = 4.5  # standard errors, which the largest of a thousand moments seldom reaches by chance
_DEPENDENT = 1e-6  # of its spread, left in a column that the others determine; allows for single precision


class InitialDensity:
    """log π_init up to a constant. A chain of problems shares it, and computes each part once."""

    def __init__(self, samples: Floats, weights: Floats, density: Density | None) -> None:
        self.samples, self.weights, self.supplied = samples, weights, density
        if density is not None:
            self.logs = density.logpdf(samples)
            impossible = np.isneginf(self.logs) & (weights > 0)
            if impossible.any():
                raise ValueError(
                    f"initial is zero at samples[{impossible.argmax()}], so they are not its samples. "
                    "Note that SciPy's uniform takes the lower end and the width."
                )

    @cached_property
    def _columns(self) -> tuple[list[int], Floats]:
        """The free columns, and the matrix that gives a change of all columns from a change of those."""
        varying = np.flatnonzero(np.ptp(self.samples, axis=0) > 0)
        centered = self.samples[:, varying] - self.samples[:, varying].mean(axis=0)
        norms = np.linalg.norm(centered, axis=0)
        R = np.linalg.qr(centered / norms, mode="r")
        kept = np.flatnonzero(np.abs(R.diagonal()) > _DEPENDENT)
        matrix = np.zeros((len(kept), self.samples.shape[1]))
        matrix[:, varying] = np.linalg.lstsq(R[:, kept], R, rcond=None)[0] * norms / norms[kept, None]
        return list(varying[kept]), matrix

    @cached_property
    def free(self) -> Floats:
        """The samples without the columns that are constant or follow from others, as a last fraction does."""
        return self.samples[:, self._columns[0]]

    def complete(self, points: Floats) -> Floats:
        """Whole rows of parameters from rows of the free ones."""
        free, matrix = self._columns
        whole = self.samples[0] + (points - self.free[0]) @ matrix
        whole[:, free] = points  # exactly, since they may lie on a bound
        return whole

    @cached_property
    def logs(self) -> Floats:
        """The value at each sample."""
        if self._fills_a_box:
            with np.errstate(divide="ignore"):
                return np.log(self.weights)
        if self.free.shape[1] > MAX_DIMENSION:
            raise ValueError(
                f"The MUD point needs the initial density, and in more than {MAX_DIMENSION} parameters "
                "it cannot be estimated from the samples. Pass initial=."
            )
        return estimate_density(self.free, self.weights, "samples").logpdf(self.free)

    @property
    def flat(self) -> bool:
        """Whether it is the same at all samples."""
        if self.supplied is None:
            return self._fills_a_box and not np.ptp(self.weights)
        return not np.ptp(self.logs)

    def between_samples(self) -> Callable[[Floats], Floats] | None:
        """The value at any rows of free parameters. None if it was not supplied, and is not flat or Gaussian.

        A general estimate will not do: in several variables its peak is far from the true one.
        """
        if (supplied := self.supplied) is not None:
            return lambda points: supplied.logpdf(self.complete(points))
        if self.flat:
            return lambda points: np.zeros(len(points))
        z = self._whiten(self.free)
        modes = [scipy.special.eval_hermitenorm(n, z) / np.sqrt(scipy.special.factorial(n)) for n in range(1, 5)]
        if _look_independent(modes, self.weights):
            return lambda points: -(self._whiten(points) ** 2).sum(axis=1) / 2
        return None

    def peak_error(self, point: Floats) -> float:
        """How many standard deviations the sampling error of an inferred Gaussian moves a peak at `point`."""
        if self.supplied is not None or self.flat:
            return 0.0
        z = self._whiten(point[None])[0]
        return float(np.sqrt(len(z) * (1 + z @ z) / effective_size(self.weights)))

    @cached_property
    def _gaussian(self) -> tuple[Floats, Floats]:
        mean = self.weights @ self.free
        return mean, np.linalg.qr((self.free - mean) * np.sqrt(self.weights)[:, None], mode="r")

    def _whiten(self, points: Floats) -> Floats:
        mean, root = self._gaussian
        return scipy.linalg.solve_triangular(root, (points - mean).T, trans="T").T

    @cached_property
    def _fills_a_box(self) -> bool:
        """Whether the samples, unweighted, pass for independent and uniform."""
        unit = 2 * (self.free - self.free.min(axis=0)) / np.ptp(self.free, axis=0) - 1
        modes = [np.sqrt(2 * n + 1) * scipy.special.eval_legendre(n, unit) for n in range(1, 5)]
        return _look_independent(modes, np.full(len(unit), 1 / len(unit)))


def _look_independent(modes: list[Floats], weights: Floats) -> bool:
    """Whether tables of a density's orthonormal polynomials have mean zero, and no correlation between columns."""
    means = [weights @ mode for mode in modes]
    products = [np.triu((a.T * weights) @ b, 1).ravel() for a in modes[:2] for b in modes[:2]]
    largest = np.abs(np.concatenate(means + products)).max(initial=0)
    return bool(largest * np.sqrt(effective_size(weights)) < _SIGNIFICANCE)
