"""Pushing samples through the true model, to compare their data with the observed density."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import scipy.special

from ..algorithms.whitened import WhitenedModel
from ..core.inputs import Floats
from ..core.parallel import ALONE, Comm
from ..core.protocols import ForwardSolveError, State
from .ensemble import Ensemble
from .scores import KeptData

FALSE_ALARMS = 0.01  # the chance that perfectly consistent samples fail the check


@dataclass(frozen=True)
class Consistency:
    """The push-forward of some samples in each kept direction, where the observed density is N(0, 1).

    It is true when there is such a direction, and no mean or spread is further off than sampling error explains.
    """

    scores: Floats
    """One row for each sample that could be solved, one column for each kept direction."""
    failed: list[int]
    """The samples whose forward solve failed."""
    comm: Comm = field(default=ALONE, repr=False, compare=False)

    @property
    def mean(self) -> Floats:
        return self.scores.mean(axis=0)

    @property
    def spread(self) -> Floats:
        return self.scores.std(axis=0, ddof=1)

    @property
    def mean_error(self) -> float:
        """The standard error of each mean."""
        return len(self.scores) ** -0.5

    @property
    def spread_error(self) -> float:
        """The standard error of each spread."""
        return (2 * (len(self.scores) - 1)) ** -0.5

    @property
    def limits(self) -> tuple[float, float, float]:
        """The largest mean, and the least and largest spread, that sampling error explains."""
        count, directions = self.scores.shape
        tail = FALSE_ALARMS / (4 * max(directions, 1))
        low, high = np.sqrt(scipy.special.chdtri(count - 1, [1 - tail, tail]) / (count - 1))
        return -scipy.special.ndtri(tail) * self.mean_error, low, high

    @property
    def mismatched(self) -> list[int]:
        """The directions beyond the limits."""
        mean, low, high = self.limits
        return np.flatnonzero((abs(self.mean) > mean) | (self.spread < low) | (self.spread > high)).tolist()

    @property
    def consistent(self) -> bool:
        return self.scores.shape[1] > 0 and not self.mismatched and not self.failed

    def __bool__(self) -> bool:
        return self.consistent

    def __str__(self) -> str:
        count, directions = self.scores.shape
        if not directions:
            return f"{count} samples were NOT checked: no direction is kept, so nothing ties them to the data"
        verdict = "consistent" if self else "NOT consistent"
        lines = [
            f"{count} samples are {verdict} with the observed density in the {directions} kept directions",
            f"  mean    {self.mean.min():.2f} to {self.mean.max():.2f}, for 0 ± {self.mean_error:.2f}",
            f"  spread  {self.spread.min():.2f} to {self.spread.max():.2f}, for 1 ± {self.spread_error:.2f}",
        ]
        if self.mismatched:
            lines.append(f"  {len(self.mismatched)} directions are off; result.sample_consistent corrects that")
        if self.failed:
            lines.append(f"  the forward solve failed for {len(self.failed)} more, first sample {self.failed[0]}")
        return "\n".join(lines)


def check_samples(data: KeptData, samples: Ensemble) -> Consistency:
    def scores(state: State) -> Floats:
        data.require_truthful(state)
        return data.scores(state)[:, 0]

    return Consistency(*push_forward(data.model, data.anchor, samples, scores), samples.layout.groups.everyone)


def push_forward(
    model: WhitenedModel, anchor: State, samples: Ensemble, read: Callable[[State], Floats]
) -> tuple[Floats, list[int]]:
    """A row of what `read` finds for each sample that can be solved, and the numbers of those that cannot."""

    def row(index: int) -> Floats | None:
        try:
            return read(model.forward.evaluate(samples.block[:, [index]], anchor))
        except ForwardSolveError:
            return None

    groups = model.space.layout.groups
    with groups.progress("checking", "samples", len(samples)) as bar:
        found = groups.share(row, len(samples), bar)
    rows = [values for values in found if values is not None]
    if len(rows) < 2:
        raise ValueError(f"A spread needs 2 samples, but only {len(rows)} of {len(samples)} could be solved.")
    return np.array(rows), [index for index, values in enumerate(found) if values is None]
