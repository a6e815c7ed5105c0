"""Anderson's extrapolation of a fixed-point iteration."""

from collections.abc import Callable

import numpy as np

from ..core.inputs import Floats

MEMORY = 4  # older steps belong to another quadratic
REACH = 0.1  # of a step, relative to the point, within which the steps are nearly linear in the point
DEPENDENT = 1e-10  # relative eigenvalue of the steps' Gram matrix below which they repeat each other


class Anderson:
    """Gauss-Newton converges only linearly where the residual is large. Its last few steps show the
    curvature that it leaves out, so extrapolating them makes up for it with no second derivatives."""

    def __init__(self, inner: Callable[[Floats, Floats], Floats]) -> None:
        self._inner = inner
        self.forget()

    def forget(self) -> None:
        self._points: list[Floats] = []
        self._steps: list[Floats] = []

    def extrapolate(self, w: Floats, step: Floats) -> Floats:
        if self._inner(step, step).item() > REACH**2 * self._inner(w, w).item():
            self.forget()
        self._points, self._steps = [*self._points[-MEMORY:], w], [*self._steps[-MEMORY:], step]
        moves, changes = np.diff(np.hstack(self._points)), np.diff(np.hstack(self._steps))
        products = self._inner(changes, np.hstack([changes, step]))
        weights = np.linalg.lstsq(products[:, :-1], products[:, -1:], rcond=DEPENDENT)[0]
        return step - (moves + changes) @ weights
