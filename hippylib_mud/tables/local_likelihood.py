"""The density of one variable, by local likelihood with a bandwidth chosen at each point.

Around each knot, log π is fitted by a quadratic under a kernel. The fit integrates over the
data's range only, so it does not sag at a boundary, and at any bandwidth it can match a Gaussian,
uniform or exponential density. The window widens until its answer contradicts a narrower one's
(Lepski's rule), which keeps it narrow at spikes, steps and gaps and wide everywhere else.
"""

import numpy as np
import scipy.special
from numpy.typing import NDArray

from ..core.inputs import Floats

_NEIGHBORS = 10  # groups of samples in the narrowest window
_GROWTH = 1.5  # from one window to the next
_CONFIDENCE = 2.0  # half-width of Lepski's intervals, in standard errors; less lets noise move the MUD point
_NODES, _NODE_WEIGHTS = scipy.special.roots_legendre(32)
_HANKEL = np.add.outer(np.arange(3), np.arange(3))  # moments 0 to 4 as a 3×3 Gram matrix


class LocalLikelihood:
    """A smooth density fitted to `values`, whose positive `weights` sum to one."""

    def __init__(self, values: Floats, weights: Floats) -> None:
        order = np.argsort(values)
        values, weights = values[order], weights[order]
        starts = _group_starts(values)
        self._mass = np.add.reduceat(weights, starts)
        self._mass_variance = np.add.reduceat(weights**2, starts)
        self._centers = np.add.reduceat(weights * values, starts) / self._mass
        self._low = values[0] - (values[starts[1]] - values[0]) / 2
        self._high = values[-1] + (values[-1] - values[starts[-1] - 1]) / 2

        self._knots, self._logs, widths = self._tabulate()
        self._balance(widths)

        # Beyond each end lies about half a sample's mass, decaying on the scale of the last gaps.
        at_ends = np.exp(self._logs[[0, -1]])
        tails = np.minimum(weights[[0, -1]], weights @ weights) / 2
        reach = np.abs(self._centers[[2, -3]] - self._knots[[0, -1]])
        self._decay = np.maximum(at_ends / tails, 2 / reach)
        self._logs -= np.log(self._masses_between(self._knots).sum() + at_ends @ (1 / self._decay))

    def logpdf(self, values: Floats) -> Floats:
        below, above = np.maximum(self._low - values, 0), np.maximum(values - self._high, 0)
        return np.interp(values, self._knots, self._logs) - self._decay[0] * below - self._decay[1] * above

    def _masses_between(self, edges: Floats) -> Floats:
        """∫ π between neighbouring edges, exact if the edges include the knots."""
        logs = np.interp(edges, self._knots, self._logs)
        peaks = np.exp(np.maximum(logs[1:], logs[:-1]))
        return peaks * np.diff(edges) * scipy.special.exprel(-np.abs(np.diff(logs)))

    def _balance(self, widths: Floats) -> None:
        """Rescale each window towards the mass of its samples.

        Local fits need not add up to one. This removes a surplus where it arose, beside a spike
        say, whereas normalizing alone would spread the error everywhere.
        """
        edges = np.r_[np.linspace(self._knots[:-1], self._knots[1:], 4, endpoint=False).T.ravel(), self._high]
        at_samples, at_pieces = (
            _kernel((points - self._knots[:, None]) / widths[:, None])
            for points in (self._centers, (edges[1:] + edges[:-1]) / 2)
        )
        for _ in range(2):
            self._logs += np.log((at_samples @ self._mass) / (at_pieces @ self._masses_between(edges)))

    def _tabulate(self) -> tuple[Floats, Floats, Floats]:
        """Knots, with log π and the window at each, bisected until intervals are short beside windows."""
        knots = np.unique(np.r_[self._low, self._centers[:: 1 + len(self._centers) // 64], self._high])
        logs, widths = self._estimate(knots)
        while True:
            middles = (knots[1:] + knots[:-1]) / 2
            coarse = np.diff(knots) > np.minimum(widths[1:], widths[:-1]) / 3
            coarse &= (knots[:-1] < middles) & (middles < knots[1:])
            if not coarse.any():
                return knots, logs, widths
            places = np.flatnonzero(coarse) + 1
            new_logs, new_widths = self._estimate(middles[coarse])
            knots = np.insert(knots, places, middles[coarse])
            logs, widths = np.insert(logs, places, new_logs), np.insert(widths, places, new_widths)

    def _estimate(self, knots: Floats) -> tuple[Floats, Floats]:
        """log π at each knot, and the half-width of the window that it comes from."""
        offsets = self._centers - knots[:, None]
        neighbor = min(_NEIGHBORS, int(np.sqrt(len(self._centers))))
        widths = np.partition(np.abs(offsets), neighbor, axis=1)[:, neighbor] * 1.01

        # A plain kernel estimate stands where no quadratic fits: in a gap, or at an outlier.
        # Its interval is wider, since it is the one estimate that a slope biases.
        kernel = _kernel(offsets / widths[:, None])
        logs = np.log(kernel @ self._mass / widths / self._quadrature(knots, widths)[1].sum(axis=1))
        error = np.sqrt(kernel**2 @ self._mass_variance) / (kernel @ self._mass)
        lower, upper = logs - 1.5 * _CONFIDENCE * error, logs + 1.5 * _CONFIDENCE * error

        active, trial, latest = np.arange(len(knots)), widths.copy(), logs.copy()
        while active.size:
            trial[active] *= _GROWTH
            fit, error = self._fit(knots[active], trial[active])
            lower[active] = np.maximum(lower[active], fit - _CONFIDENCE * error)
            upper[active] = np.minimum(upper[active], fit + _CONFIDENCE * error)
            agrees = lower[active] <= upper[active]  # false for a failed fit, which is NaN
            active = active[agrees]
            fit = np.clip(fit[agrees], lower[active], upper[active])
            # The last window to agree is already biased, so the answer lags one behind.
            logs[active], latest[active], widths[active] = latest[active], fit, trial[active] / _GROWTH
            active = active[trial[active] < 2 * (self._high - self._low)]
        return logs, widths

    def _quadrature(self, knots: Floats, widths: Floats) -> tuple[Floats, Floats]:
        """Nodes s and weights for ∫ K(s) … ds over the part of each window within the data's range."""
        left = np.maximum((self._low - knots) / widths, -1)[:, None]
        right = np.minimum((self._high - knots) / widths, 1)[:, None]
        nodes = left + (right - left) * (_NODES + 1) / 2
        return nodes, (right - left) / 2 * _NODE_WEIGHTS * _kernel(nodes)

    def _fit(self, knots: Floats, widths: Floats) -> tuple[Floats, Floats]:
        """log π and its standard error from one window at each knot, or NaN where no quadratic fits.

        Newton's method finds the θ for which K(s) exp(θ₀ + θ₁s + θ₂s²) has the same first three
        moments as the samples have under K.
        """
        s = (self._centers - knots[:, None]) / widths[:, None]
        kernel = _kernel(s)
        target = _moments(kernel * self._mass, s, 3)
        scale = target[:, :1].copy()
        noise = (_moments(kernel**2 * self._mass_variance, s, 5) / scale / scale)[:, _HANKEL]
        target /= scale

        nodes, weights = self._quadrature(knots, widths)
        powers = nodes[:, :, None] ** np.arange(5)
        exponent = np.zeros_like(nodes) - np.log(weights.sum(axis=1, keepdims=True))
        constant = exponent[:, 0].copy()
        for _ in range(15):
            moments = ((weights * np.exp(exponent))[:, None, :] @ powers)[:, 0]
            inverse = np.linalg.inv(moments[:, _HANKEL] + 1e-13 * np.eye(3))
            step = inverse @ (target - moments[:, :3])[:, :, None]
            change = (powers[:, :, :3] @ step)[:, :, 0]
            damping = 2 / np.maximum(change.max(axis=1), 2)
            exponent += damping[:, None] * change
            constant += damping * step[:, 0, 0]
            converged = np.abs(change).max(axis=1) < 1e-2
            if converged.all():
                break
        variance = np.einsum("ki,kij,kj->k", inverse[:, 0], noise, inverse[:, 0])
        return np.where(converged, constant + np.log(scale[:, 0] / widths), np.nan), np.sqrt(np.abs(variance))


def _kernel(s: Floats) -> Floats:
    return np.maximum(1 - s * s, 0) ** 2


def _moments(weights: Floats, s: Floats, count: int) -> Floats:
    """Σ weights · sᵖ along each row, for p below `count`."""
    sums = [weights.sum(axis=1)]
    for _ in range(count - 1):
        weights = weights * s
        sums.append(weights.sum(axis=1))
    return np.stack(sums, axis=1)


def _group_starts(values: Floats) -> NDArray[np.intp]:
    """Cut N sorted values into O(√N) groups, so that the kernel sums cost O(N) in all.

    Groups shrink to single samples at the ends, split no ties, and span none of the widest gaps.
    """
    size = len(values)
    angles = np.linspace(0, np.pi / 2, 200 + int(2 * np.sqrt(size)), endpoint=False)
    cuts = np.searchsorted(values, values[(size * np.sin(angles) ** 2).astype(int)])
    gaps = np.diff(values)
    widest = np.argpartition(-gaps, min(32, size - 2))[:32]
    return np.union1d(cuts, widest[gaps[widest] > 0] + 1)
