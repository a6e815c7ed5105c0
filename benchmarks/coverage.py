"""How often `predict`'s 90% intervals cover the truth, over simulated campaigns that each have a new population.

A rod of log-stiffness m is read by gauges along its first 60%. Each population has its own mean field, drawn from the
initial density, and its own spread and correlation length. Needs no FEniCS.
"""

import argparse
import warnings

import numpy as np

import hippylib_mud as mud
from hippylib_mud.core.inputs import Floats

CELLS, GAUGES, REACH = 60, 30, 0.6
X = (np.arange(CELLS) + 0.5) / CELLS
WEIGHTS = (np.linspace(0, REACH, GAUGES + 1)[1:, None] * CELLS - np.arange(CELLS)).clip(0, 1) / CELLS
QUANTITIES = {
    "stretch under a body load, well determined": (X < 0.5) * (1 - X),
    "stretch of the far end, barely seen": X > 0.7,
}
FIGURES = ("mean", "sd", "5% quantile", "1% quantile")


def kernel(deviation: float, length: float) -> Floats:
    distances = np.sqrt(3) * np.abs(X - X[:, None]) / length
    return deviation**2 * (1 + distances) * np.exp(-distances)


def quantities(m: Floats) -> Floats:
    return np.exp(-m) @ np.transpose(list(QUANTITIES.values())) / CELLS


def campaign(seed: int, specimens: int = 60, noise: float = 0.1) -> Floats:
    """The truth, the estimate and its interval: 4 × figures × quantities."""
    generator, initial = np.random.default_rng([seed, 7]), kernel(0.4, 0.3)
    centre = np.linalg.cholesky(initial) @ generator.standard_normal(CELLS)
    root = np.linalg.cholesky(kernel(generator.uniform(0.1, 0.3), 0.3 * 2 ** generator.uniform(-1, 1)))
    fields = centre + generator.standard_normal((100_000, CELLS)) @ root.T
    exact = np.exp(-fields[:specimens]) @ WEIGHTS.T
    table = exact + noise * np.median(exact.std(axis=0)) * generator.standard_normal(exact.shape)
    table[generator.random(table.shape) < 0.1] = np.nan
    model = mud.FunctionModel(
        lambda m: WEIGHTS @ np.exp(-m), 0.0, initial, mud.Population(table), lambda m: -WEIGHTS * np.exp(-m)
    )
    found, true = mud.solve(model).predict(quantities, seed), quantities(fields)
    truths = [true.mean(axis=0), true.std(axis=0), *np.quantile(true, [0.05, 0.01], axis=0)]
    estimates = [found.mean, found.std, found.quantile(0.05), found.quantile(0.01)]
    return np.array([truths, *([getattr(one, name) for one in estimates] for name in ("value", "low", "high"))])


def judge(campaigns: Floats) -> tuple[Floats, Floats]:
    """The share that is covered, and the intervals' width over the least that would cover 90%."""
    truth, value, low, high = np.moveaxis(campaigns, 1, 0)
    needed = np.maximum((truth - value) / (high - value), (truth - value) / (low - value))
    return np.mean((low <= truth) & (truth <= high), axis=0), 1 / np.quantile(needed, 0.9, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--campaigns", type=int, default=100)
    parser.add_argument("--specimens", type=int, default=60)
    parser.add_argument("--noise", type=float, default=0.1, help="as a share of the typical gauge's spread")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("always")
    seeds = range(options.first_seed, options.first_seed + options.campaigns)
    covered, widths = judge(np.array([campaign(seed, options.specimens, options.noise) for seed in seeds]))
    print("| quantity |", " | ".join(FIGURES), "|\n|", " | ".join(["---"] * 5), "|")
    for name, shares, ratios in zip(QUANTITIES, covered.T, widths.T, strict=True):
        print("|", name, "|", " | ".join(f"{s:.0%}, {r:.2f}×" for s, r in zip(shares, ratios, strict=True)), "|")


if __name__ == "__main__":
    main()
