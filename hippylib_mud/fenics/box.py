"""How large a mesh is, and how far from the origin. On a map the two differ by orders of magnitude."""

from dataclasses import dataclass

import numpy as np

from ..core.inputs import Floats
from ..core.parallel import Comm


@dataclass(frozen=True)
class Box:
    """The least and the largest value of each coordinate."""

    low: Floats
    high: Floats

    @classmethod
    def around(cls, comm: Comm, positions: Floats) -> Box:
        """The box around every rank's positions, one in each row. Collective."""
        own = positions.min(axis=0, initial=np.inf), positions.max(axis=0, initial=-np.inf)
        lows, highs = zip(*comm.allgather(own), strict=True)
        return cls(np.min(lows, axis=0), np.max(highs, axis=0))

    @property
    def extent(self) -> float:
        """The longest side."""
        return float((self.high - self.low).max())

    @property
    def magnitude(self) -> float:
        """The largest absolute coordinate, which sets the round-off of a position."""
        return float(np.abs([self.low, self.high]).max())
