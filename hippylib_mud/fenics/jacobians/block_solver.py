"""The small interface behind the fast path."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from ...core.inputs import Floats
from ..stock import ModelState
from ..vectors import Vector


class BlockSolver(Protocol):
    """The map from parameter to state, and its Jacobian on blocks. Every method is collective.

    A problem class offers its own by returning one from a method `block_solver()`. A block holds this
    rank's rows, one vector a column. Snapshots number the dolfin vectors in a state; a steady one has only 0.
    """

    linear: bool
    """True says that the Jacobian is the same at every parameter. `solve` tries that before it relies on it."""

    @property
    def width(self) -> int:
        """The narrowest block that solves at nearly full speed: 1 if columns are solved one by one."""

    def solve_state(self, state: ModelState, parameter: Vector) -> None:
        """Overwrite `state`, which comes in as zero or as the state at a nearby parameter."""

    def linearize(self, state: ModelState, parameter: Vector) -> None:
        """Set the point for the two methods below."""

    def apply(self, block: Floats, wanted: Sequence[int]) -> Mapping[int, Floats]:
        """The change of each wanted snapshot, for each change of the parameter in the block."""

    def apply_transpose(self, loads: Mapping[int, Floats]) -> Floats:
        """The transpose of `apply`: from functionals on some snapshots to functionals on the parameter."""
