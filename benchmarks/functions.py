"""`FunctionModel` against SciPy's optimizers, and on the talk's random linear maps. Needs no FEniCS.

The baseline finds the MAP point, takes the SVD of the Jacobian there, and goes on to the MUD point. It works in
whitened coordinates, and never solves twice at one point. Each solver is told the loosest tolerance that is
accurate enough.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.signal
import scipy.stats
from scipy.sparse.linalg import LinearOperator

import hippylib_mud as mud
from hippylib_mud.core.inputs import Floats

ACCURACY = 1e-5  # of the MUD point, relative to its distance from the initial mean
DENSE = 1000  # up to so many parameters MINPACK is SciPy's fastest, and up to so many cells a matrix is ours
# Each is worth about one more digit of the answer.
COST_TOLERANCES = [1e-6, 1e-8, 1e-10, 1e-12, 1e-14]
GRADIENT_TOLERANCES = [1e-2, 1e-3, 1e-4, 1e-5, 1e-6]
STEP_TOLERANCES: list[float | None] = [1e-3, 1e-4, 1e-5, 1e-6]
SIZES = [(100, 100), (100, 20_000), (100_000, 100_000)]  # parameters, and the simulator's cells
# The talk's products with A or Aᵀ, for each number of data and of parameters.
TALK = {(10, 100): 147.6, (10, 500): 161.8, (10, 1000): 178.9, (10, 2000): 183.9, (10, 4000): 190.6, (10, 8000): 206.7}
TALK |= {(5, 1000): 156.6, (20, 1000): 197.5, (40, 1000): 231.4, (80, 1000): 327.7, (160, 1000): 517.4}


class Rod:
    """−(exp(m) u′)′ = 1 with u = 0 at both ends, read at some points. m has an exponential covariance."""

    def __init__(self, size: int, cells: int, sensors: int, noise: float) -> None:
        self.size, self.cells, self.solves = size, cells, 0
        self._sensors = (np.linspace(0.04, 0.96, sensors) * cells).astype(int)
        self._memory = np.exp(-1 / (0.3 * size))
        self._weights = 0.5 * np.r_[1, np.full(size - 1, np.sqrt(1 - self._memory**2))]
        places = (np.arange(size) + 0.5) / size
        exact = self.function(0.6 * np.sin(7 * places) + 0.3 * np.cos(17 * places))
        self.deviation = noise * exact.max()
        self.data = exact + self.deviation * np.random.default_rng(0).standard_normal(sensors)
        self.observed = scipy.stats.norm(self.data, self.deviation)

    def root(self, w: Floats) -> Floats:
        """Like the other products, it takes a vector or the rows of a block."""
        return scipy.signal.lfilter([1], [1, -self._memory], self._weights * w)

    def root_transpose(self, dual: Floats) -> Floats:
        return self._weights * scipy.signal.lfilter([1], [1, -self._memory], dual[..., ::-1])[..., ::-1]

    def function(self, m: Floats) -> Floats:
        conductance = self._on_cells(np.exp(m) * self.cells)
        self._factors = scipy.linalg.lapack.dpttrf(conductance[:-1] + conductance[1:], -conductance[1:-1])[:2]
        u = self._solve(np.full(self.cells - 1, 1 / self.cells))
        self._flux = conductance * np.diff(u)
        return u[self._sensors]

    def push(self, change: Floats) -> Floats:
        return self._solve(np.diff(self._flux * self._on_cells(change)))[..., self._sensors]

    def pull(self, weights: Floats) -> Floats:
        load = np.zeros((*weights.shape[:-1], self.cells + 1))
        load[..., self._sensors] = weights
        rows = -self._flux * np.diff(self._solve(load[..., 1:-1]))
        return rows if self.cells == self.size else rows.reshape(*weights.shape[:-1], self.size, -1).sum(axis=-1)

    def _on_cells(self, values: Floats) -> Floats:
        return values if self.cells == self.size else np.repeat(values, self.cells // self.size, axis=-1)

    def _solve(self, load: Floats) -> Floats:
        self.solves += load.size // load.shape[-1]
        u = np.zeros((*load.shape[:-1], self.cells + 1))
        u[..., 1:-1] = scipy.linalg.lapack.dpttrs(*self._factors, load.T)[0].T
        return u


def operator(shape: tuple[int, int], apply: Callable, transpose: Callable) -> LinearOperator:
    """From products with the rows of a block."""
    return LinearOperator(
        shape,
        matvec=lambda x: apply(x.ravel()),
        rmatvec=lambda y: transpose(y.ravel()),
        matmat=lambda X: apply(X.T).T,
        rmatmat=lambda Y: transpose(Y.T).T,
        dtype=float,
    )


def ours(rod: Rod, tolerance: float | None = None) -> Floats:
    jacobian = operator((len(rod.data), rod.size), rod.push, rod.pull)
    dense = rod.cells <= DENSE
    root = mud.SquareRoot(operator((rod.size, rod.size), rod.root, rod.root_transpose))
    model = mud.FunctionModel(
        rod.function, 0.0, root, rod.observed, lambda _: rod.pull(np.eye(len(rod.data))) if dense else jacobian
    )
    return mud.solve(model, tolerance=tolerance).mud_point


class Cost:
    """½‖residual(w)‖² + ½‖w‖², without the part of ‖w‖² along the rows of `kept`."""

    def __init__(self, rod: Rod) -> None:
        self.rod, self.kept = rod, np.zeros((0, rod.size))
        self._at = np.full(rod.size, np.nan)

    def residual(self, w: Floats) -> Floats:
        if not np.array_equal(w, self._at):
            self._at, self._residual = (
                w.copy(),
                (self.rod.function(self.rod.root(w)) - self.rod.data) / self.rod.deviation,
            )
        return self._residual

    def push(self, w: Floats, change: Floats) -> Floats:
        self.residual(w)
        return self.rod.push(self.rod.root(change)) / self.rod.deviation

    def pull(self, w: Floats, weights: Floats) -> Floats:
        self.residual(w)
        return self.rod.root_transpose(self.rod.pull(weights / self.rod.deviation))

    def rows(self, w: Floats) -> Floats:
        return self.pull(w, np.eye(len(self.rod.data)))

    def penalized(self, w: Floats) -> Floats:
        return w - (w @ self.kept.T) @ self.kept if len(self.kept) else w


def trust_ncg(cost: Cost, start: Floats, tolerance: float) -> Floats:
    """With the Gauss-Newton Hessian."""

    def value_and_gradient(w: Floats) -> tuple[float, Floats]:
        residual, rest = cost.residual(w), cost.penalized(w)
        return float(residual @ residual + rest @ rest) / 2, cost.pull(w, residual) + rest

    def hessian(w: Floats, change: Floats) -> Floats:
        return cost.pull(w, cost.push(w, change)) + cost.penalized(change)

    options = {"gtol": tolerance, "maxiter": 100}
    return scipy.optimize.minimize(value_and_gradient, start, (), "trust-ncg", True, hessp=hessian, options=options).x


def least_squares(cost: Cost, start: Floats, tolerance: float, method: str) -> Floats:
    """MINPACK's "lm" on the dense Jacobian, or "trf" with LSMR on products."""
    data, size = len(cost.rod.data), len(start)
    penalty = cost.penalized(np.eye(size)) if method == "lm" else None

    def jacobian(w: Floats) -> Any:
        if penalty is not None:
            return np.vstack([cost.rows(w), penalty])
        return operator(
            (data + size, size),
            lambda change: np.concatenate([cost.push(w, change), cost.penalized(change)], axis=-1),
            lambda weights: cost.pull(w, weights[..., :data]) + cost.penalized(weights[..., data:]),
        )

    def residuals(w: Floats) -> Floats:
        return np.concatenate([cost.residual(w), cost.penalized(w)])

    # Of the three tests only that on the cost's decrease is left on, and it is quadratic in the error.
    stops = {"ftol": tolerance, "xtol": 1e-15, "gtol": 1e-15, "max_nfev": 100}
    return scipy.optimize.least_squares(residuals, start, jacobian, method=method, x_scale=1.0, **stops).x


def baseline(minimize: Callable[[Cost, Floats, float], Floats], rod: Rod, tolerance: float) -> Floats:
    cost = Cost(rod)
    bayes = minimize(cost, np.zeros(rod.size), tolerance)
    rows = cost.rows(bayes)
    values, vectors = np.linalg.eigh(rows @ rows.T)
    cost.kept = (vectors[:, values > 1] / np.sqrt(values[values > 1])).T @ rows
    return rod.root(minimize(cost, bayes, tolerance))


def seconds(task: Callable[[], object], budget: float) -> float:
    """The least processor time of as many runs as fit in the budget."""
    times: list[float] = []
    while sum(times) < budget:
        began = time.process_time()
        task()
        times.append(time.process_time() - began)
    return min(times)


def against_scipy(size: int, cells: int, sensors: int, noise: float, budget: float) -> None:
    rod = Rod(size, cells, sensors, noise)
    exact = ours(rod, tolerance=1e-8)

    def error(point: Floats) -> float:
        return float(np.linalg.norm(point - exact) / np.linalg.norm(exact))

    def measured(solver: Callable[[Any], Floats], tolerances: list) -> tuple[float, str]:
        """At the loosest tolerance that is accurate enough, or else is nearly as accurate as the solver gets."""
        runs = []
        for tolerance in tolerances:
            rod.solves = 0
            runs.append((error(solver(tolerance)), rod.solves, tolerance))
            if runs[-1][0] < ACCURACY:
                break
        least = min(missed for missed, *_ in runs)
        missed, solves, tolerance = runs[-1] if least < ACCURACY else next(run for run in runs if run[0] < 2 * least)
        taken = seconds(partial(solver, tolerance), budget)
        return taken, f"{1000 * taken:.0f} ms, {solves}, {missed:.0e}"

    fit = partial(least_squares, method="lm" if size <= DENSE else "trf")
    scipys = [
        measured(partial(baseline, fit, rod), COST_TOLERANCES),
        measured(partial(baseline, trust_ncg, rod), GRADIENT_TOLERANCES),
    ]
    equal, default = (measured(partial(ours, rod), tolerances) for tolerances in (STEP_TOLERANCES, [None]))
    ratios = [f"{min(scipys)[0] / taken:.1f}" for taken, _ in (equal, default)]
    row = [size, cells, sensors, f"{noise:.1%}", *(text for _, text in [*scipys, equal]), *ratios]
    print("|", " | ".join(map(str, row)), "|", flush=True)


def linear_products(data: int, size: int, generator: np.random.Generator) -> int:
    """Every product with A or Aᵀ, those of the function and of the checks too."""
    A, mean, observed = generator.random((data, size)), generator.random(size), generator.random(data)
    products = 0

    def times(matrix: Floats, vector: Floats) -> Floats:
        nonlocal products
        products += 1
        return matrix @ vector

    jacobian = LinearOperator(A.shape, partial(times, A), partial(times, A.T), dtype=float)
    result = mud.solve(
        mud.FunctionModel(partial(times, A), mean, 1.0, scipy.stats.norm(observed, 0.5), lambda _: jacobian)
    )
    assert result.mud_misfit < 1e-13
    return products


def main(sizes: list[int], budget: float, draws: int) -> None:
    print("Each solver's cell has its processor time, its solves and its error.\n")
    print("| parameters | cells | data | noise | least_squares | trust-ncg | ours | speed-up | with our defaults |")
    print("| --- " * 9 + "|")
    for size, cells in (pair for pair in SIZES if pair[0] in sizes):
        for sensors, noise in [(20, 0.01), (20, 0.001), (50, 0.001)]:
            against_scipy(size, cells, sensors, noise, budget)
    print("\n| data | parameters | our products | the talk's |\n| --- | --- | --- | --- |")
    for (data, size), talk in TALK.items():
        generator = np.random.default_rng([data, size])
        products = np.mean([linear_products(data, size, generator) for _ in range(draws)])
        print(f"| {data} | {size} | {products:.1f} | {talk} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sizes", type=int, nargs="*", default=[100, 100_000], choices=[100, 100_000], help="numbers of parameters"
    )
    parser.add_argument("--budget", type=float, default=1.0, help="seconds of repeats for each timing")
    parser.add_argument("--draws", type=int, default=25, help="random linear maps of each size")
    options = parser.parse_args()
    main(options.sizes, options.budget, options.draws)
