"""The slopes of a user's quantity that has no derivative, by differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.inputs import Floats, as_floats
from ..core.parallel import require_same
from ..core.protocols import Layout, Vector

# In standard deviations: for a smooth quantity, for one from a loose solver, and for one that moves in jumps.
STEPS = (1e-3, 3e-2, 1.0)
FINER = 10  # a step must span about so many of a rounded quantity's last digit
AGREEMENT = 0.02  # between two differences, which then both show the slope and not noise or curvature


class Quantity:
    """Every method is collective. Copies of the model share the calls."""

    def __init__(self, function: Callable[[Vector], Any], layout: Layout) -> None:
        self._function, self._layout, self.calls = function, layout, 0

    def __call__(self, block: Floats) -> Floats:
        """Its value at each column."""
        self.calls += block.shape[1]
        values = np.array(self._layout.groups.share(lambda j: self._value(block[:, j]), block.shape[1]))
        require_same(self._layout.comm, values, "The values of goal")
        return values

    def _value(self, column: Floats) -> float:
        value = as_floats(self._function(self._layout.vector(column.copy())), "The value of goal")
        if value.size != 1:
            raise ValueError(f"goal must return one number, not an array of shape {value.shape}.")
        return value.item()


class Slopes:
    """At one parameter, with the shortest step that some draws about it show to be sound."""

    def __init__(self, quantity: Quantity, at: Floats, draws: Floats) -> None:
        self._quantity, self._at, self._value = quantity, at, quantity(at)
        self._step = next((step for step in STEPS[:-1] if self._is_sound(draws, step)), STEPS[-1])

    def __call__(self, directions: Floats, step: float | None = None) -> Floats:
        step = step or self._step
        return (self._quantity(self._at + step * directions) - self._value) / step

    def hold_along(self, draws: Floats) -> bool:
        """Whether the quantity is linear as far as these reach."""
        return self._step < 1 and self._agree(draws, self._step, 1.0)

    def _is_sound(self, draws: Floats, step: float) -> bool:
        """Differences of a rounded quantity's last digit can agree by chance, so a far shorter step must show too."""
        return self._agree(draws, step, 3 * step) and bool(self(draws, step / FINER).all())

    def _agree(self, draws: Floats, short: float, long: float) -> bool:
        near, far = self(draws, short), self(draws, long)
        return bool(np.linalg.norm(near - far) < AGREEMENT * np.linalg.norm(near))
