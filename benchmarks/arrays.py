"""The array layer against SciPy's kernel estimate and the dense closed form. Takes about three minutes."""

import argparse
import timeit
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.stats

import hippylib_mud as mud
from hippylib_mud.core.inputs import Floats

OBSERVED = scipy.stats.norm(0.5, 0.12)


def seconds(task: Callable[[], object], repeats: int) -> float:
    return min(timeit.repeat(task, number=1, repeat=repeats))


def outputs(size: int, count: int) -> Floats:
    """Bounded and bent: the slow case for our estimate, which then uses the most kernels."""
    samples = np.random.default_rng(0).random((size, count))
    return samples + 0.3 * (np.roll(samples, 1, axis=1) - 0.5) ** 2


def ours(qoi: Floats) -> float:
    return mud.DensityProblem(qoi, qoi, OBSERVED).mean_ratio


def scipys(qoi: Floats) -> float:
    return float(np.mean(OBSERVED.pdf(qoi).prod(axis=1) / scipy.stats.gaussian_kde(qoi.T)(qoi.T)))


def against_scipy(counts: list[int], size: int) -> None:
    print(f"\nRatios at {size} samples\noutputs  gaussian_kde s    ours s  speed-up  mean ratio: SciPy   ours")
    for count in counts:
        qoi, start = outputs(size, count), timeit.default_timer()
        their_ratio = scipys(qoi)
        slow, fast = timeit.default_timer() - start, seconds(partial(ours, qoi), 5 if count < 3 else 1)
        print(f"{count:7} {slow:15.2f} {fast:9.3f} {slow / fast:9.0f} {their_ratio:18.3f} {ours(qoi):6.3f}")


def accuracy(size: int = 5000, seeds: int = 10) -> None:
    """Each observed density is predictable, so the mean ratio should be 1 and the push-forward match."""
    cases: dict[str, tuple[Callable[[np.random.Generator], Floats], float, float]] = {
        "uniform, at its edge": (lambda rng: rng.random((size, 1)), 0.1, 0.03),
        "fifth power": (lambda rng: rng.uniform(-1, 1, (size, 1)) ** 5, 0.25, 0.1),
        "Cauchy": (lambda rng: rng.standard_cauchy((size, 1)), 1, 0.5),
        "two far modes": (lambda rng: rng.normal(30 * rng.integers(2, size=(size, 1))), 0.5, 0.5),
        "lognormal, 2 outputs": (lambda rng: rng.lognormal(0, 1.5, (size, 2)), 0.8, 0.2),
        "Student t, 3 outputs": (lambda rng: rng.standard_t(2, (size, 3)), 0.3, 0.5),
        "Gaussian, 5 outputs": (lambda rng: rng.normal(size=(size, 5)), 0.2, 0.6),
        "uniform, 5 outputs": (lambda rng: rng.random((size, 5)), 0.5, 0.15),
    }
    print(f"\nOver {seeds} seeds at {size} samples: mean ratios, and the worst error of the mean in observed sd")
    print(f"{'predicted density':22}{'ours':>18}{'gaussian_kde':>18}")
    for name, (draw, mean, deviation) in cases.items():
        observed, line = scipy.stats.norm(mean, deviation), f"{name:22}"
        for scott in (False, True):
            ratios, errors = [], []
            for seed in range(seeds):
                qoi = draw(np.random.default_rng(seed))
                predicted = scipy.stats.gaussian_kde(qoi.T) if scott else None
                with warnings.catch_warnings(action="ignore", category=mud.PredictabilityWarning):
                    problem = mud.DensityProblem(qoi, qoi, observed, predicted=predicted, strict=False)
                ratios.append(problem.mean_ratio)
                errors.append(np.abs(problem.mean() - mean).max() / deviation)
            line += f"{f'{min(ratios):.2f}-{max(ratios):.2f}':>13}{max(errors):5.2f}"
        print(line)

    worst = np.zeros(3)
    for seed in range(100):
        x = np.random.default_rng(seed).uniform(-1, 1, 100_000)
        problem = mud.DensityProblem(x, x**5, scipy.stats.norm(0.25, 0.1))
        found = np.array([problem.mean_ratio, problem.kl_divergence, problem.mud_point[0]])
        worst = np.maximum(worst, np.abs(found - [1, 1.9884, 0.7745]))
    print("λ⁵, 100,000 samples, worst of 100 seeds: mean ratio {:.4f}, KL {:.4f}, MUD {:.4f}".format(*worst))


def scaling(counts: list[int]) -> None:
    print("\noutputs   samples   seconds  peak MB")
    for count in counts:
        for size in (10**5, 10**6):
            task = partial(ours, outputs(size, count))
            elapsed = seconds(task, 3 if count < 3 else 1)
            tracemalloc.start()
            task()
            print(f"{count:7} {size:9} {elapsed:9.3f} {tracemalloc.get_traced_memory()[1] / 1e6:8.0f}")
            tracemalloc.stop()


def linear(m: int = 10, n: int = 8000) -> None:
    rng = np.random.default_rng(0)
    A, mean, y, variances = rng.random((m, n)), rng.random(n), rng.random(m), 1 + rng.random(n)

    def closed_form(covariance: Floats) -> Floats:
        cross = A @ covariance
        return mean + cross.T @ np.linalg.solve(cross @ A.T, y - A @ mean)

    def with_updated_covariance() -> tuple[Floats, Floats]:
        covariance = np.diag(variances)
        cross = A @ covariance
        predicted = cross @ A.T
        gain = np.linalg.solve(predicted, cross).T
        covariance -= gain @ (predicted - 0.25 * np.eye(m)) @ gain.T
        return mean + gain @ (y - A @ mean), covariance

    def svd() -> Floats:
        return mud.LinearGaussianProblem(A, mean, variances, y, 0.25).mud_point

    given = np.diag(variances)
    fast, distance = seconds(svd, 50), np.abs(svd() - closed_form(given)).max()
    print(f"\nMUD point, m = {m}, n = {n}: {fast * 1e3:.2f} ms, {distance:.0e} from the closed form")
    baselines: dict[str, Callable[[], object]] = {
        "given Γ": lambda: closed_form(given),
        "forming Γ": lambda: closed_form(np.diag(variances)),
        "forming Γ and Γ_up": with_updated_covariance,
    }
    for label, task in baselines.items():
        slow = seconds(task, 3)
        print(f"closed form, {label}: {slow * 1e3:.0f} ms, speed-up {slow / fast:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["kde", "accuracy", "scaling", "linear"]
    parser.add_argument("--only", type=str.lower, nargs="+", choices=parts, default=parts, help="parts to run")
    parser.add_argument("--outputs", type=int, nargs="+", default=[1, 2, 3, 5], help="numbers of outputs")
    parser.add_argument("--samples", type=int, default=50_000, help="for the comparison with SciPy")
    options = parser.parse_args()
    if "kde" in options.only:
        against_scipy(options.outputs, options.samples)
    if "accuracy" in options.only:
        accuracy()
    if "scaling" in options.only:
        scaling(options.outputs)
    if "linear" in options.only:
        linear()
