"""The rank cut, the filter factors and the diagnostics.

σ is the predicted spread over the observed spread in one direction: a singular value of
Γ_obs^(−½) A Γ^(½). Every function takes the σ above round-off, in descending order.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy.special

from .inputs import Floats, as_count

Rank = int | Literal["full"] | None

IMPLAUSIBLE = 1e-3  # a chance so low that a fair initial density seldom raises a false alarm


def as_rank(rank: object, data: int | None = None) -> Rank:
    """The user's choice of rank, checked against the number of data where that is known."""
    if rank is None:
        return None
    if isinstance(rank, str):
        if rank.lower() != "full":
            raise ValueError(f'rank must be None, a whole number or "full", not {rank!r}.')
        return "full"
    count = as_count(rank, "rank", minimum=0)
    if data is not None and count > data:
        raise ValueError(f'rank = {count} is above the number of data, {data}. Lower it, or use rank="full".')
    return count


def cut(sigma: Floats, rank: Rank) -> int:
    """How many leading directions to keep: by default, those predicted wider than observed."""
    if rank is None:
        return int(np.count_nonzero(sigma > 1))
    if rank == "full":
        return len(sigma)
    if rank > len(sigma):
        raise ValueError(
            f"rank = {rank}, but the data inform only {len(sigma)} independent directions. "
            'Lower it, or use rank="full".'
        )
    return rank


def filter_factors(sigma: Floats, rank: int) -> Floats:
    """The share of each direction's data that the MUD point fits. Rank 0 gives the MAP point."""
    return sigma**2 / curvatures(sigma, rank)


def curvatures(sigma: Floats, rank: int) -> Floats:
    """The cost's curvature in each direction: σ² from the data, plus 1 where the initial density acts."""
    return sigma**2 + (np.arange(len(sigma)) >= rank)


class PredictabilityWarning(UserWarning):
    """The initial density does not predict the observed one."""


@dataclass(frozen=True)
class Predictability:
    """Whether the initial density can predict what was observed."""

    kept: int
    """Directions in which the update matches the observed density."""
    dropped: int
    """Directions left at their initial spread."""
    too_wide: int
    """Kept directions in which the observed density is wider than the predicted one."""
    chi_squared: float
    """‖MUD point − initial mean‖² in the initial precision, to compare with χ²(kept)."""

    @classmethod
    def assess(cls, sigma: Floats, rank: int, directions: int, chi_squared: float) -> Predictability:
        """The diagnostics for keeping `rank` of `directions` data directions."""
        return cls(rank, directions - rank, int(np.count_nonzero(sigma[:rank] < 1)), float(chi_squared))

    @property
    def p_value(self) -> float:
        """The chance that a draw from the initial density lies this far out in the kept directions."""
        return float(scipy.special.chdtrc(max(self.kept, 1), self.chi_squared))

    @property
    def plausible(self) -> bool:
        """False when the initial density gives the observed mean less than one chance in a thousand."""
        return self.p_value >= IMPLAUSIBLE

    def __bool__(self) -> bool:
        return self.plausible and not self.too_wide

    def __str__(self) -> str:
        verdict = "plausible" if self.plausible else "IMPLAUSIBLE: widen or move the initial density"
        text = f"χ² = {self.chi_squared:.3g} on {self.kept} directions, p = {self.p_value:.2g}, {verdict}"
        if self.too_wide:
            text += f"; {self.too_wide} kept directions are observed wider than predicted and amplify noise"
        return text
