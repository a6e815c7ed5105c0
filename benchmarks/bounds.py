"""Lower tolerance bounds on one exactly measured value, against the exact factor of normal theory. Needs no FEniCS."""

import argparse
import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

import hippylib_mud as mud
from hippylib_mud.core.inputs import Floats

PROBABILITIES = {"A-basis": 0.01, "B-basis": 0.1}
CONFIDENCE = 0.95


class Outcome(NamedTuple):
    """The last axis has the default bound, and then that with distribution="normal"."""

    coverage: Floats
    ratios: Floats
    """A row for each campaign: the bound's distance from the mean, over that of the exact normal bound."""


def compute_factor(count: int, probability: float, confidence: float) -> float:
    """Return the k for which mean − k · sd is the exact lower bound on a normal population's quantile."""
    noncentrality = scipy.stats.norm.isf(probability) * np.sqrt(count)
    return scipy.stats.nct.ppf(confidence, count - 1, noncentrality) / np.sqrt(count)


def run_campaigns(population: Any, count: int, campaign_count: int, probability: float = 0.01) -> Outcome:
    tables = population.rvs((campaign_count, count), random_state=np.random.default_rng([count, 1]))
    bounds = np.empty((campaign_count, 2))
    for seed, table in enumerate(tables):
        model = mud.FunctionModel(lambda m: m, [0.0], 100.0, mud.Population(table, None, 0), lambda m: np.eye(1))
        result = mud.solve(model)
        for column, distribution in enumerate([None, "normal"]):
            prediction = result.predict(lambda m: m[0], seed, distribution=distribution)
            bounds[seed, column] = prediction.quantile(probability).at_least(CONFIDENCE)
    distances = compute_factor(count, probability, CONFIDENCE) * tables.std(axis=1, ddof=1, keepdims=True)
    ratios = (tables.mean(axis=1, keepdims=True) - bounds) / distances
    return Outcome(np.mean(bounds <= population.ppf(probability), axis=0), ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--campaigns", type=int, default=300)
    parser.add_argument("--basis", choices=PROBABILITIES, default="A-basis")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The population's fit fails a check")
    rows = [("normal", scipy.stats.norm(), count) for count in (5, 10, 18, 60)]
    rows += [(f"Weibull, shape {shape}", scipy.stats.weibull_min(shape), 18) for shape in (10, 30)]
    print('| population | specimens | default covers | median ratio | in 0.95 to 1.5 | "normal" covers | its ratio |')
    print("| --- " * 7 + "|")
    for name, population, count in rows:
        coverage, ratios = run_campaigns(population, count, options.campaigns, PROBABILITIES[options.basis])
        default, normal = ratios.T
        print(
            f"| {name} | {count} | {coverage[0]:.0%} | {np.median(default):.2f} | "
            f"{np.mean((default > 0.95) & (default < 1.5)):.0%} | {coverage[1]:.0%} | "
            f"{normal.min():.3f} to {normal.max():.3f} |"
        )


if __name__ == "__main__":
    main()
