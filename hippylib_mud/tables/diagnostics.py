"""Whether a set of samples can carry the update, and the error raised when it cannot."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..core.inputs import Floats

MIN_EFFECTIVE_SIZE = 10
MAX_UNREACHED = 0.05


class PredictabilityError(ValueError):
    """An answer was asked of an update that the samples cannot support."""


@dataclass(frozen=True)
class SamplePredictability:
    """The evidence on the predictability assumption. True when the update can be trusted."""

    mean_ratio: float
    """The mean of π_obs / π_pred over the initial samples: the observed mass that they cover."""
    mean_ratio_error: float
    """Its standard error from sampling."""
    effective_size: float
    """How many equally weighted samples the updated weights are worth."""
    unreached: float
    """The observed mass found beyond the outputs or in gaps between them; zero for a bare function."""
    outputs: int
    disagreement: str | None = None
    """How the update differs from the measurements, if the observed density was estimated from some."""

    @property
    def fault(self) -> str | None:
        """What is wrong and what to do about it; None if nothing is."""
        widen = "Widen or move the initial density, or check the model and the units."
        if self.unreached > MAX_UNREACHED:
            return f"{self.unreached:.0%} of the observed density lies where there are no outputs. {widen}"
        if self.mean_ratio == 0:
            return f"the observed density is zero at every sample. {widen}"
        if self.effective_size < MIN_EFFECTIVE_SIZE:
            return (
                f"the update rests on {self.effective_size:.2g} effective samples, and needs "
                f"{MIN_EFFECTIVE_SIZE}. Add samples where the outputs are near the observed density."
            )
        # Three standard errors, and room for the bias of a density estimate, which grows with the outputs.
        allowed = np.hypot(3 * self.mean_ratio_error / self.mean_ratio, 0.05 * self.outputs**0.75)
        if np.log(self.mean_ratio) < -allowed:
            sparse = " With several outputs, too few samples can also cause this." if self.outputs > 1 else ""
            return f"the samples cover only {self.mean_ratio:.0%} of the observed density. {widen}{sparse}"
        if np.log(self.mean_ratio) > allowed:
            return (
                "the mean ratio is above 1, so a density is wrong. Check that those supplied integrate "
                "to one; for an estimated one, add samples or use fewer outputs."
            )
        if self.disagreement:
            return (
                f"the update does not reproduce the measurements. In it {self.disagreement}. They are too few to "
                "show their density's shape where the outputs crowd together. Add measurements, use outputs that "
                "depend less on each other, or give observed as a distribution."
            )
        return None

    def __bool__(self) -> bool:
        return self.fault is None

    def __str__(self) -> str:
        verdict = "holds" if self else f"FAILS: {self.fault}"
        return f"Mean ratio {self.mean_ratio:.3g} ± {self.mean_ratio_error:.2g}. Predictability {verdict}"


def unreached_share(qoi: Floats, draws: Floats | None) -> float:
    """The share of observed draws in a gap of some output, or beyond the outputs along a principal axis.

    This needs no density estimate, so it stays sharp when few samples make the mean ratio noisy.
    """
    if draws is None:
        return 0.0
    outputs = np.ascontiguousarray(qoi.T)
    missed = [_outside(np.unique(row), wanted) for row, wanted in zip(outputs, draws.T, strict=True)]
    scale = np.ptp(outputs, axis=1, keepdims=True)
    if len(outputs) > 1 and scale.all():
        axes = np.linalg.eigh(np.cov(outputs / scale))[1].T / scale.T
        for reached, wanted in zip(axes @ outputs, axes @ draws.T, strict=True):
            missed.append((wanted < reached.min()) | (wanted > reached.max()))
    return float(np.any(missed, axis=0).mean())


def _outside(reached: Floats, wanted: Floats) -> NDArray[np.bool_]:
    """Which of `wanted` lie beyond the sorted values `reached`, or in a gap too wide to be chance."""
    above = np.searchsorted(reached, wanted)
    far_left, left, right, far_right = reached.take(above + np.array([[-9], [-1], [0], [8]]), mode="clip")
    in_gap = right - left > 2 * (left - far_left + far_right - right)  # 32 times the spacing around it
    return (wanted < reached[0]) | (wanted > reached[-1]) | in_gap
