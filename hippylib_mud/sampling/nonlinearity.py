"""How well the Gaussian form of the updated density serves a nonlinear model."""

import numpy as np

from ..algorithms.derivatives import bend
from ..algorithms.subspace import Subspace
from ..algorithms.whitened import WhitenedModel
from ..core.parallel import rank_generator
from ..core.protocols import ForwardSolveError, State
from .gaussian import LowRankGaussian

# A miss of 0.45 observed standard deviations widens a spread by a tenth. The margin is for sampling error.
ADEQUATE = 0.3
BATCHES = (2, 2, 4, 12)  # the misses have heavy tails, so a few small ones prove nothing
EVIDENCE = sum(BATCHES)


def gaussian_form(miss: float, samples: int) -> str:
    """The verdict on what `measure_nonlinearity` found."""
    if not samples:
        return "not tried"
    if not miss <= ADEQUATE:
        advice = "too crude for this model: use sample_consistent"
    else:
        advice = "probably adequate" if samples >= EVIDENCE else "too few to tell: use sample_consistent"
    return f"off by {miss:.2g} observed standard deviations in {samples} samples, {advice}"


def measure_nonlinearity(
    model: WhitenedModel, subspace: Subspace, centre: State, updated: LowRankGaussian, seed: int
) -> tuple[float, int]:
    """How far Gaussian samples' data miss their linear prediction in the worst kept direction, and their number.

    It is in observed standard deviations, so `check_consistency` would find a spread near √(1 + this²).
    It stops early only where no further sample could make the form adequate.
    """
    forward, generator = model.forward, rank_generator(model.comm, seed)
    squares, count = np.zeros(len(updated.curvatures) + 1), 0
    for size in BATCHES:
        moves, predicted = updated.draw(size, generator)
        count += size
        try:
            states = [forward.evaluate(centre.parameter + move[:, None], centre) for move in moves.T]
        except ForwardSolveError:
            return np.inf, count
        scores = np.hstack([subspace.components(model, forward.difference(state, centre)) for state in states])
        misses = np.vstack([scores[: len(predicted)] - predicted, [bend(forward, state, centre) for state in states]])
        squares += np.sum(misses**2, axis=1)
        if squares.max() > EVIDENCE * ADEQUATE**2:
            break
    return float(np.sqrt(squares.max() / count)), count
