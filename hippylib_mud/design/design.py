"""The sensors that were chosen, and what each adds."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ..core.inputs import Floats
from ..core.parallel import Comm


@dataclass(frozen=True, repr=False, eq=False)
class Design:
    """Every attribute is the same on every rank. A gain is information in nats, or variance taken from the goal."""

    indices: np.ndarray
    """The chosen candidates. Each adds the most to those before it."""
    names: list[Hashable] | None
    """Theirs, if the candidates have names."""
    gains: Floats
    """What each adds to the fixed sensors and to those before it."""
    std: Floats | None
    """With a goal, its standard deviation with the fixed sensors alone, and after each of the chosen."""
    fixed: np.ndarray
    rows: np.ndarray
    """The data of the fixed and the chosen sensors, ascending."""
    single_gains: Floats
    """What each candidate would add to the fixed sensors by itself."""
    linearizations: int
    solves: int
    goal_calls: int
    unit: str
    """What `solves` counts."""
    comm: Comm

    def __repr__(self) -> str:
        beside = f" beside {len(self.fixed)} fixed" if len(self.fixed) else ""
        aim = "for information on the parameter" if self.std is None else f"for a goal with sd {self.std[0]:.3g}"
        heads = ("gain in nats", "total") if self.std is None else ("variance removed", "sd left")
        labels = [str(index) for index in self.indices]
        if self.names:
            labels = [f"{label} ({name})" for label, name in zip(labels, self.names, strict=True)]
        width = max(map(len, ["sensor", *labels]))
        running = np.cumsum(self.gains) if self.std is None else self.std[1:]
        rows = [("sensor", *heads)]
        rows += [(label, f"{a:.3g}", f"{b:.3g}") for label, a, b in zip(labels, self.gains, running, strict=True)]
        calls = f" and {self.goal_calls} calls of the goal" if self.goal_calls else ""
        points = "one linearization" if self.linearizations == 1 else f"{self.linearizations} linearizations"
        return "\n".join(
            [
                f"{len(self.indices)} of {len(self.single_gains)} sensors{beside}, {aim}",
                *(f"  {label:<{width}}  {gain:>{len(heads[0])}}  {sum_:>8}" for label, gain, sum_ in rows),
                f"  from {self.solves} {self.unit}{calls}, at {points}",
            ]
        )
