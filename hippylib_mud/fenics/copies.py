"""Refusing copies of a model that are not alike, since their groups exchange blocks row by row."""

from contextlib import suppress

import numpy as np

from ..core.inputs import Floats
from ..core.parallel import rank_generator
from ..core.protocols import Coordinates, Forward, ForwardSolveError, Layout, State
from .stock import Model, parameter_space

REMEDY = "Build the same model on each group, with seeded noise, or leave comm out to let each solve its own problem."


def require_same_numbering(model: Model, layout: Layout) -> None:
    """Each rank must have the cells and unknowns of those at its place in the other groups, in the same order."""
    if layout.groups.count == 1:
        return
    marks = [np.array([layout.size, layout.start, layout.rows])]
    with suppress(ValueError):  # a model need not show its function space
        space = parameter_space(model)
        mesh = space.mesh()
        unknowns = np.ravel([space.dofmap().cell_dofs(cell) for cell in range(mesh.num_cells())])
        marks += [_marks(mesh.coordinates()[mesh.cells()]), _marks(unknowns)]
    layout.groups.require_same(
        np.concatenate(marks),
        "The copies of the model on comm differ in their mesh, its partition or the numbering of its unknowns. Build "
        "each in the same way, and set SCOTCH_PTHREAD_NUMBER=1, without which partitions vary from run to run.",
    )


def require_same_prior(space: Coordinates) -> None:
    if space.layout.groups.count > 1:
        response = space.to_primal(space.from_dual(space.layout.random(1, rank_generator(space.comm, 0))))
        marks = np.r_[_marks(space.mean), _marks(response)]
        space.layout.groups.require_same(marks, f"The copies of the model on comm differ in their prior. {REMEDY}")


def solved_by_all(forward: Forward, at: Floats, layout: Layout) -> State:
    """The state at a parameter, if the copies agree on it. A `ForwardSolveError` says that none can be solved."""
    groups = layout.groups
    if groups.count == 1:
        return forward.evaluate(at)
    try:
        state, failure = forward.evaluate(at), None
    except ForwardSolveError as error:
        failure = str(error)
    failures = [text for text in groups.everyone.allgather(failure) if text is not None]
    if len(failures) == groups.everyone.size:
        raise ForwardSolveError(failures[0])
    if failures:
        raise ValueError(f"Only some of the copies of the model on comm can be solved. {failures[0]}")
    data = forward.data
    marks = [_marks(part) for part in (data.predict(state), data.observed, data.variances)] if data else []
    groups.require_same(
        np.ravel(marks) if data else np.array([state.misfit]),
        f"The copies of the model on comm differ in their data or their PDE, or were given other starts. {REMEDY}",
    )
    return state


def _marks(values: Floats) -> Floats:
    """Sums of positive terms, which round-off hardly changes, and nearly any other change or reordering does."""
    weights = np.random.default_rng(0).uniform(1, 2, np.size(values))
    return np.array([weights @ np.ravel(part) for part in (np.abs(values), np.abs(values) + np.maximum(values, 0))])
