"""The front door for the next campaign: which sensors to use."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .adapters import adapt
from .algorithms.confirmation import is_confirmed
from .algorithms.derivatives import Tangent, check_derivatives
from .algorithms.whitened import WhitenedModel
from .core.inputs import as_count
from .core.parallel import Comm, rank_generator, require_same, together
from .core.protocols import Adapter, Forward, ForwardSolveError, State, Vector
from .design.candidates import Candidates
from .design.design import Design
from .design.goal import Quantity
from .design.planner import Planner
from .sampling.gaussian import LowRankGaussian


def choose_sensors(
    model: Any,
    count: int,
    goal: Callable[[Vector], float] | None = None,
    *,
    fixed: Any = None,
    earlier: Any = None,
    groups: Any = None,
    linearizations: int = 4,
    seed: int = 0,
    comm: Comm = None,
) -> Design:
    """The `count` sensors whose readings tell most about a specimen's parameter, or about `goal`. Collective.

    Args:
        model: As for `solve`. Its misfit lists the candidates and their noise; its observed values are not used.
        goal: A function from a parameter to a number. The sensors then leave the least variance in it.
        fixed: Candidates that are read anyway, by number, by name or as a mask. They come on top of `count`.
        earlier: A result whose specimens the next ones will be like, or any of its densities. By default they vary
            as the initial density does.
        groups: A label for each datum, equal for those that make one choice. By default a point's components are
            one, and so are a sensor's times and experiments.
        linearizations: How many draws of the parameter to average over, unless the model and the goal are linear.
            With 1 it is the mean.
        comm: As for `solve`.
    """
    adapter = adapt(model, None, comm)
    layout, everyone = adapter.layout, adapter.layout.groups.everyone
    with together(everyone):
        count, points = as_count(count, "count"), as_count(linearizations, "linearizations")
        seed = as_count(seed, "seed", minimum=0)
        if goal is not None and not callable(goal):
            raise ValueError(f"goal must be a function from a parameter to a number, not a {type(goal).__name__}.")
    density = _density(adapter, earlier)
    with adapter.opened():
        forward, centre = _confirmed_route(adapter, density, seed)
        assert forward.data
        candidates = Candidates.of(forward.data, groups)
        with together(everyone):
            taken = candidates.read(fixed, "fixed")
        require_same(everyone, np.r_[count, points, seed, taken, candidates.sensors], "The arguments")
        if count > candidates.count - len(taken):
            raise ValueError(f"count is {count}, but only {candidates.count - len(taken)} candidates are free.")
        planner = Planner(forward, centre, density, goal and Quantity(goal, layout), points, seed)
        return planner.choose(candidates, count, taken, adapter.unit)


def _density(adapter: Adapter, earlier: Any) -> LowRankGaussian:
    """How the next specimens vary."""
    if earlier is None:
        return LowRankGaussian(adapter.space, np.zeros((adapter.space.rows, 0)), np.zeros(0), adapter.space.mean)
    population = getattr(earlier, "population", earlier)
    density = getattr(population, "gaussian", None) or getattr(earlier, "updated", earlier)
    if not all(hasattr(density, name) for name in ("centre", "covariance", "draw")):
        raise ValueError(f"earlier must be a result or one of its densities, not a {type(earlier).__name__}.")
    ours, theirs = adapter.layout, density.space.layout
    if (ours.size, ours.comm.size) != (theirs.size, theirs.comm.size):
        raise ValueError(
            f"earlier has a parameter of {theirs.size} unknowns on {theirs.comm.size} ranks, and the model one of "
            f"{ours.size} on {ours.comm.size}. Make both with the same space."
        )
    return density


def _confirmed_route(adapter: Adapter, density: LowRankGaussian, seed: int) -> tuple[Forward, State]:
    """The fastest way to the candidates' data that the user's own solves bear out, and the state at the mean."""
    move = density.draw(1, rank_generator(adapter.layout.comm, seed + 1))[0]
    try:
        for forward, state in adapter.routes(density.centre):
            if forward.data is None or getattr(forward.data, "readings", None):  # a table lists no candidates
                raise ValueError(
                    "The model's misfit must list the candidates and their noise, as "
                    "mud.GaussianObservation(B, np.zeros(B.size(0)), noise_variance) does."
                )
            if not forward.derived:
                check_derivatives(WhitenedModel(forward, adapter.space), state, seed).require()
            if is_confirmed(Tangent(forward, state, move), check=True):
                break
    except ForwardSolveError as error:
        raise ValueError(f"The model cannot be solved at the mean parameter: {error}") from error
    return forward, state
