"""The weights' linear part. Draws that are shifted by it differ less in weight, often too little to be weighed.

The weights make up for any shift, so an error here costs only time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.inputs import Floats
from ..core.protocols import ForwardSolveError
from .contours import Contours

DIFFERENCE = 0.05  # in initial standard deviations: long enough for noisy derivatives
LONGEST_TILT = 1.0  # likewise: the centre says little of the weights further off


class Tilt(NamedTuple):
    """The weight's gradients at the centre, as dual columns, and what they do to a draw."""

    along: Floats
    """Along the contour."""
    volume: Floats
    """That of −log |det S|, in any direction."""
    shift: Floats
    """The draws' covariance times `along`, which is how far exp(along · draw) moves their Gaussian."""

    @classmethod
    def none(cls, centre: Floats) -> Tilt:
        return cls(*[np.zeros_like(centre)] * 3)


def tilt(contours: Contours, centre: Floats, covariance: Callable[[Floats], Floats]) -> Tilt:
    """It takes a solve for each of U.

    With G the scores' gradients and S = GᵀU, that of log |det S| is the sum over k of Gₖ's derivative along U S⁻¹ eₖ.
    """
    data, directions, dual = contours.data, contours.primal, contours.dual
    forward, space, layout = data.model.forward, data.model.space, data.model.space.layout
    functionals = data.each_functional()
    try:
        gradients = data.gradients(forward.evaluate(centre, data.anchor))
        inverse = np.linalg.pinv(layout.inner(gradients, directions))
    except ForwardSolveError:
        return Tilt.none(centre)

    def derivative(k: int) -> Floats:
        step = DIFFERENCE / np.linalg.norm(inverse[:, k])
        try:
            state = forward.evaluate(centre + step * directions @ inverse[:, [k]], data.anchor)
            return (forward.pull_functionals(state, functionals[k]) - gradients[:, [k]]) / step
        except ForwardSolveError:
            return np.zeros_like(centre)

    volume = -np.sum(layout.groups.share(derivative, len(functionals)), axis=0)
    whole = volume - dual @ layout.inner(dual, centre - space.mean)
    along = whole - gradients @ (inverse.T @ layout.inner(directions, whole))
    shift = covariance(along)
    excess = max(1, np.sqrt(abs(layout.inner(along, shift).item())) / LONGEST_TILT)
    return Tilt(along / excess, volume / excess, shift / excess)
