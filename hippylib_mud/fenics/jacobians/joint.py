"""The `BlockSolver` for several experiments."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ...core.inputs import Floats
from ...core.parallel import total
from ..experiments import States
from ..vectors import DolfinLayout, Vector
from .block_solver import BlockSolver


class JointSolver:
    """Each experiment's own solver. The snapshots are numbered through all of them, in turn."""

    def __init__(self, solvers: Sequence[BlockSolver], counts: Sequence[int], layout: DolfinLayout) -> None:
        """`counts` are their numbers of snapshots."""
        self._solvers, self._layout = solvers, layout
        self._starts = np.cumsum([0, *counts]).tolist()
        self.linear = all(solver.linear for solver in solvers)

    @property
    def width(self) -> int:
        return max(solver.width for solver in self._solvers)

    def solve_state(self, state: States, parameter: Vector) -> None:
        for solver, own in zip(self._solvers, state.data, strict=True):
            solver.solve_state(own, parameter)

    def linearize(self, state: States, parameter: Vector) -> None:
        for solver, own in zip(self._solvers, state.data, strict=True):
            solver.linearize(own, parameter)

    def apply(self, block: Floats, wanted: Sequence[int]) -> Mapping[int, Floats]:
        changes: dict[int, Floats] = {}
        for solver, start, own in self._concerned(wanted):
            found = solver.apply(block, own)
            changes |= {start + index: found[index] for index in own}
        return changes

    def apply_transpose(self, loads: Mapping[int, Floats]) -> Floats:
        """An experiment solves only for the columns that load it."""
        pulled = np.zeros((self._layout.rows, next(iter(loads.values())).shape[1]), order="F")
        for solver, start, own in self._concerned(loads):
            here = np.any([loads[start + index].any(axis=0) for index in own], axis=0)
            columns = np.flatnonzero(total(self._layout.comm, here.astype(float)))
            if len(columns):
                pulled[:, columns] += solver.apply_transpose({index: loads[start + index][:, columns] for index in own})
        return pulled

    def _concerned(self, snapshots: Iterable[int]) -> list[tuple[BlockSolver, int, list[int]]]:
        """The solvers that have any of these snapshots, each with its first one's number and its own for them."""
        parts = [
            (solver, start, [index - start for index in snapshots if start <= index < stop])
            for solver, start, stop in zip(self._solvers, self._starts, self._starts[1:], strict=False)
        ]
        return [part for part in parts if part[2]]
