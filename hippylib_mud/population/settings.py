"""The options of `solve` that govern a population's fit."""

from typing import NamedTuple

from ..algorithms.newton import Callback
from ..algorithms.subspace import Finder

# An iteration solves the model for every specimen. With draws it is no more exact than about 0.03 anyway.
TOLERANCE_WITH_DRAWS, TOLERANCE_WITH_OWN_DESIGNS = 0.05, 0.005


class Settings(NamedTuple):
    find_subspace: Finder
    tolerance: float | None
    """On an iteration's change in the mean and the standard deviation, relative to the spread."""
    max_iterations: int
    callback: Callback | None
    seed: int

    def get_tolerance(self, own_designs: bool) -> float:
        return self.tolerance or (TOLERANCE_WITH_OWN_DESIGNS if own_designs else TOLERANCE_WITH_DRAWS)
