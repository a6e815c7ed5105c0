"""Rejection sampling along the contours, for weights that differ little.

A draw whose weight, less its linear part, is ℓ is taken with the probability min(1, exp(ℓ − ceiling)).
Only those above the ceiling stay too rare, and it is raised until they no longer matter.
"""

from typing import NamedTuple

import numpy as np

from ..core.inputs import Floats
from .contours import Sample
from .draws import Draws
from .effort import BIAS, Effort

MOST_TRIES = 50  # for one sample in one pass, where the typical one needs under three
MOST_PASSES = 6  # each sees further into the weights' tail; two are usual
CANDIDATES = 100  # ceilings between the least weight and the largest
FEWEST_TAKEN = 0.4  # below this share of draws, Metropolis steps are cheaper
SLACK = 1.3  # of the bias, so that sampling error alone seldom starts another pass


class Taken(NamedTuple):
    sample: Sample
    clears: float
    """The highest ceiling under which it would have been taken."""
    tries: int


def least_ceiling(excess: Floats, ceiling: float = -np.inf, bias: float = BIAS) -> float:
    """The least that leaves so little bias in ℓ itself, judged from draws that were taken under `ceiling`."""

    def chances(higher: float) -> Floats:
        ratios = np.exp(excess.clip(ceiling, higher) - higher)
        return ratios / ratios.sum()

    top = excess.max(initial=ceiling)
    if top <= max(ceiling, excess.min(initial=top)):
        return ceiling
    mean = chances(top) @ excess
    spread = np.sqrt(chances(top) @ (excess - mean) ** 2)
    candidates = np.linspace(max(ceiling, excess.min()), top, CANDIDATES)
    enough = next(i for i, higher in enumerate(candidates) if mean - chances(higher) @ excess <= bias * spread)
    return candidates[enough] if enough else ceiling


def by_rejection(draws: Draws, pilot: list[Sample]) -> tuple[list[Sample], Effort]:
    """The pilot's samples are the first tries for theirs. It gives up, unsettled, where few draws would be taken."""
    found: dict[int, Taken] = {}

    def take(index: int, generator: np.random.Generator) -> Taken:
        linear = draws.linear_weight(index)
        if index in found:
            best, clears, earlier = found[index]
        else:
            best = pilot[index] if index < len(pilot) else draws.start(index, generator)
            clears, earlier = best.weight - linear + draws.luck(generator), 1
        tries = 0
        while best.hit and clears < ceiling and tries < MOST_TRIES:
            near, tries = draws.propose(index, generator, best.parameter), tries + 1
            if near and (reaches := near.weight - linear + draws.luck(generator)) > clears:
                best, clears = near, reaches
        return Taken(draws.finish(index, best), clears, earlier + tries)

    samples, ceiling, tries, settled = pilot, -np.inf, 1.0, False
    for _ in range(MOST_PASSES):
        excess = draws.excess(samples)
        excess = excess[np.isfinite(excess)]
        if settled := bool(found) and least_ceiling(excess, ceiling, SLACK * BIAS) == ceiling:
            break
        lower, ceiling = ceiling, least_ceiling(excess, ceiling)
        if ceiling > lower and np.exp(excess.clip(lower, ceiling) - ceiling).mean() / tries < FEWEST_TAKEN:
            break
        wanting = [i for i in range(max(len(pilot), draws.count)) if i not in found or found[i].clears < ceiling]
        found.update(zip(wanting, draws.each("correcting", take, wanting), strict=True))
        samples = [taken.sample for taken in found.values()]
        tries = float(np.mean([taken.tries for taken in found.values()]))
    return samples, Effort("rejection", tries, 1 / tries, bool(settled))
