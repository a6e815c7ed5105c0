"""Metropolis steps along the contours, for weights that differ much. Each sample has a chain of its own."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..core.inputs import Floats
from .contours import Sample
from .draws import Draws
from .effort import BIAS, Effort

MOST_STEPS = 200  # beyond which a user would rather hear of it than wait
FEW_ACCEPTED = 0.25  # below this share, shorter steps explore faster
MANY_ACCEPTED = 0.6  # and above this, longer ones
HOPELESS = 3.0  # a change of weight beyond which its size no longer matters: 5% of such steps are taken
CAUTION = 2.0  # after the first step, what is left of the bias lies in chains that are this much slower
# New draws seldom reach where the density is wider than the Gaussian. Steps that keep most of a draw climb there.
CLIMBING_MEMORY = 0.8
CLIMBING_STEPS = 24  # which reach modes three initial standard deviations away
SIGNIFICANT = 2.0  # standard errors


class Chain(NamedTuple):
    sample: Sample
    weights: tuple[float, ...] = ()
    """Before each step."""
    changes: tuple[float, ...] = ()
    """Of the weight, as each step proposed."""


def by_metropolis(draws: Draws, starts: list[Sample], pilot: int, climb: bool) -> tuple[list[Sample], Effort]:
    """The first few chains show which steps to take. All take those, and more for as long as their weights rise.

    `climb` adds steps that reach into an upper tail of the weights.
    """
    chains = [Chain(sample) for sample in starts]
    chains[:pilot], memories, forgotten = _plan(draws, chains[:pilot])
    memories += _climbing(memories, CLIMBING_STEPS * climb)
    while True:
        chains = draws.each("correcting", partial(_advance, draws, chains, memories), range(max(pilot, draws.count)))
        rising = _is_rising([chain for chain in chains if _is_weighed(chain, len(memories))])
        if not rising or len(memories) >= MOST_STEPS:
            break
        memories += _climbing(memories, len(memories))
    accepted = _accepted(np.array([change for chain in chains for change in chain.changes]))
    effort = Effort("metropolis", 1 + len(memories), accepted, forgotten and not rising)
    return [chain.sample for chain in chains], effort


def _plan(draws: Draws, chains: list[Chain]) -> tuple[list[Chain], list[float], bool]:
    """The chains once they have forgotten their start, each step's memory, and whether they got so far."""
    memories: list[float] = []
    bias, renewal = np.inf, 1.0
    for step in range(1, MOST_STEPS + 1):
        memories.append(1 - renewal)
        chains = draws.each(f"pilot, step {step}", partial(_advance, draws, chains, memories), range(len(chains)))
        changes = np.array([chain.changes[-1] for chain in chains if len(chain.changes) == step])
        if not changes.size:
            return chains, memories, True
        # A step between like weights forgets the start; one that is taken for its gain only climbs.
        kept = 1 - renewal * np.mean(np.exp(-np.abs(changes)))
        if step == 1:  # two draws for one target show the weights' spread, which bounds any quantity's bias
            bias = kept * np.sqrt(np.mean(changes.clip(-HOPELESS, HOPELESS) ** 2) / 2)
        else:
            bias *= kept ** (1 / CAUTION)
        if bias <= BIAS:
            break
        if _accepted(changes) < FEW_ACCEPTED:
            renewal /= 2
        elif _accepted(changes) > MANY_ACCEPTED:
            renewal = min(1, 2 * renewal)
    return chains, memories, bool(bias <= BIAS)


def _climbing(memories: list[float], steps: int) -> list[float]:
    """Every fourth is as long as the last one so far, to cross between modes."""
    return [memories[-1] if step % 4 == 3 else max(memories[-1], CLIMBING_MEMORY) for step in range(steps)]


def _advance(
    draws: Draws, chains: list[Chain], memories: Sequence[float], index: int, generator: np.random.Generator
) -> Chain:
    """The chain after those of the steps that it has yet to take."""
    sample, weights, changes = chains[index] if index < len(chains) else Chain(draws.start(index, generator))
    for memory in memories[len(weights) :] if sample.hit else ():
        proposal = draws.propose(index, generator, sample.parameter, memory)
        weights += (sample.weight,)
        changes += (proposal.weight - sample.weight if proposal else -np.inf,)
        if proposal and changes[-1] + draws.luck(generator) > 0:
            sample = proposal
    return Chain(draws.finish(index, sample), weights, changes)


def _is_weighed(chain: Chain, steps: int) -> bool:
    """Whether it has taken so many steps, from a start that has a weight."""
    return len(chain.weights) >= steps and bool(np.isfinite(chain.weights[0]))


def _is_rising(chains: list[Chain]) -> bool:
    """Whether the mean weight has more than BIAS still to gain, judged by its gains in each half of the steps."""
    paths = np.array([(*chain.weights, chain.sample.weight) for chain in chains])
    if len(paths) < 2 or paths.shape[1] < 3:
        return False
    middle = paths[:, (paths.shape[1] - 1) // 2]
    early, late = middle - paths[:, 0], paths[:, -1] - middle
    if late.mean() <= SIGNIFICANT * late.std() / np.sqrt(len(paths)):
        return False
    spread = np.std(early + late) / np.sqrt(2)
    return bool(late.mean() ** 2 > BIAS * spread * (early.mean() - late.mean()))  # the rest of a geometric series


def _accepted(changes: Floats) -> float:
    return float(np.exp(changes.clip(max=0)).mean()) if changes.size else 0.0
