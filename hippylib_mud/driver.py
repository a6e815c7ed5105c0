"""The front door: one call from a model to its MUD point and updated density."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .adapters import adapt
from .algorithms.answer import Answer
from .algorithms.confirmation import is_confirmed, require_true_misfit_derivatives, typical_tangent
from .algorithms.derivatives import JacobianCheck, check_derivatives
from .algorithms.krylov import krylov_subspace
from .algorithms.linearity import Linearity
from .algorithms.newton import Callback, NewtonCG
from .algorithms.restarts import deepest_minimum
from .algorithms.subspace import Finder, Goal, require_resolved
from .algorithms.whitened import Point, WhitenedModel
from .core.containers import LabelledValues
from .core.inputs import Floats, as_count
from .core.parallel import Comm, warn
from .core.protocols import Adapter, Forward, ForwardSolveError, State, Vector
from .core.readings import Readings
from .core.spectrum import Rank, as_rank, cut
from .options import Options, read_options
from .population.estimator import PopulationEstimator
from .population.settings import Settings
from .population.summary import describe_exclusions
from .report import report
from .result import Result
from .sampling.ensemble import as_block

Steps = Callable[[WhitenedModel, Point, Linearity], Answer]


class ConvergenceError(RuntimeError):
    """The optimizer stopped short. `result` holds where it got to, with `converged` false."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result


def solve(
    model: Any,
    method: str = "auto",
    rank: Rank = None,
    seed: int = 0,
    *,
    start: Vector | Result = None,
    tolerance: float | None = None,
    subspace_tolerance: float | None = None,
    max_iterations: int = 100,
    callback: Callback | None = None,
    check: bool = True,
    factorize: bool | None = None,
    comm: Comm = None,
) -> Result:
    """The MUD point and updated density of a `FunctionModel`, or of any that hIPPYlib's Newton-CG takes. Collective.

    Args:
        model: Its prior is the initial density, and its misfit the observed density.
        method: "auto" for block Krylov iteration, or "double-pass" for hIPPYlib's randomized eigensolver.
        rank: None keeps the directions with σ > 1; k keeps the leading k; "full" keeps all above round-off.
        seed: For the random starting vectors.
        start: Where the search for the MAP point starts; by default, the initial mean. With an earlier
            result, each of the two searches goes on from where it stopped.
        tolerance: On the last Newton step, relative to the distance from the initial mean. The default is
            2e-6 for "auto" and 1e-4 for "double-pass". For a `Population` it is on an iteration's change in the
            fit, relative to the spread: by default 0.05 for a field and 0.005 for scalars.
        subspace_tolerance: On each kept direction's relative residual. The defaults are 1e-4 and 3e-2.
        max_iterations: For each of the two minimizations, or for a population's fit.
        callback: Called on every rank after each step, as `callback(iteration, parameter)`.
        check: False accepts a model whose derivatives are wrong.
        factorize: False uses only the model's own solvers; True factorizes a stock prior or PDE however large.
        comm: Ranks that each hold a copy of the model, or a part of one, and share the work on samples.

    Raises:
        ValueError: For bad input, wrong derivatives, or an answer that could not be right.
        ConvergenceError: With the remedy, and the partial result attached.
    """
    began = time.perf_counter()
    options = read_options(
        method, rank, seed, tolerance, subspace_tolerance, max_iterations, callback, check, factorize
    )
    adapter = adapt(model, factorize, comm)
    find = {"auto": krylov_subspace, **adapter.methods}.get(options.method)
    if find is None:
        raise ValueError(f'method="{options.method}" is for hIPPYlib models. Use "auto".')
    start, resumed = _starts(adapter, start)
    with adapter.opened(), adapter.layout.groups.progress("solving", adapter.unit) as bar:
        spent = 0
        for route, (forward, state) in enumerate(_routes(adapter.routes, adapter, start)):  # noqa: B007
            whitened, forward.solves = WhitenedModel(forward, adapter.space, bar), forward.solves + spent
            origin = whitened.point(state)
            steps: Steps = partial(_three_steps, resumed=resumed, find=find, options=options)
            if forward.data and forward.data.readings:
                whitened, origin, steps = _prepare_population(whitened, origin, forward.data.readings, find, options)
            answer, confirmed = _invert(whitened, origin, steps, options)
            spent = forward.solves
            if confirmed:
                break
        result = report(adapter, route, whitened, answer, options, began)
    if answer.failure:
        raise ConvergenceError(answer.failure, result)
    if answer.estimate and (exclusions := describe_exclusions(answer.estimate)):
        warn(result.everyone, f"Left out of the population: {'; '.join(exclusions)}.")
    if answer.estimate and answer.estimate.failed_checks:
        warn(result.everyone, f"The population's fit fails a check: {'; '.join(answer.estimate.failed_checks)}.")
    return result


def _three_steps(
    model: WhitenedModel, origin: Point, linearity: Linearity, resumed: Floats | None, find: Finder, options: Options
) -> Answer:
    linear = linearity.presumed
    size = model.forward.data.size if model.forward.data else model.space.layout.size
    goal = Goal(as_rank(options.rank, size), options.subspace_tolerance, options.seed)
    newton = NewtonCG(model, options.tolerance, options.max_iterations, options.callback, options.seed, linear)

    # 1. The MAP point. A linear model has one Jacobian, whose subspace gives that point at once.
    subspace = find(model, origin, goal) if linear else None
    map_point = newton.minimize("MAP", origin, subspace, rank=0)

    # 2. The Gauss-Newton spectrum there. If the first guess was that point, the Jacobian has not changed.
    if linear and newton.history[1:]:
        linear = linearity.holds_at(map_point)
    if not linear:
        map_point = deepest_minimum(newton, origin, map_point)
    if subspace is None or not linear:
        subspace = find(model, map_point, goal)
    if linear or not newton.failure:
        require_resolved(model, subspace)
    kept = cut(subspace.sigma, goal.rank)
    if options.check and not newton.failure:
        require_true_misfit_derivatives(model, map_point, subspace, options.seed)

    # 3. The MUD point, with no regularization in the kept directions.
    mud_point = map_point
    if kept and not newton.failure:
        begin = map_point if resumed is None else model.point(model.forward.evaluate(resumed, map_point.state))
        mud_point = newton.minimize("MUD", begin, subspace, kept, guess=resumed is None)
    if newton.found_no_descent and options.check and model.forward.suspects:  # raises if the Jacobian is the cause
        is_confirmed(typical_tangent(model, mud_point, subspace, 0, options.seed), check=True)
    return Answer(map_point, subspace, kept, mud_point, linear, newton.history, newton.failure)


def _prepare_population(
    raw: WhitenedModel, origin: Point, readings: Readings, find: Finder, options: Options
) -> tuple[WhitenedModel, Point, Steps]:
    """A table has no Gaussian to begin with, so its fit takes the place of the three steps."""
    if options.rank is not None:
        raise ValueError("A Population takes no rank: its noise decides how much of each direction is fitted.")
    tolerance = options.tolerance if options.is_tolerance_given else None
    settings = Settings(find, tolerance, options.max_iterations, options.callback, options.seed)
    estimator = PopulationEstimator(raw, origin, readings, settings)

    def steps(model: WhitenedModel, origin: Point, linearity: Linearity) -> Answer:
        return estimator.fit(origin, linearity.presumed)

    return estimator.model, estimator.origin, steps


def _invert(model: WhitenedModel, origin: Point, steps: Steps, options: Options) -> tuple[Answer, bool]:
    """The answer on one route, and whether it stands: if not, the user's own methods give other data there."""
    derivatives = None if model.forward.derived else check_derivatives(model, origin.state, options.seed)
    check = options.check and bool(model.forward.suspects)
    if check and derivatives is not None:
        derivatives.require()
    linearity = Linearity(model, derivatives)
    while True:
        answer = steps(model, origin, linearity)
        if answer.failure:  # linearity that was only presumed has not been tried
            return answer._replace(linear=answer.linear and model.forward.linear), True
        tangent = typical_tangent(model, answer.mud_point, answer.subspace, answer.rank, options.seed)
        if not answer.linear:
            return answer, is_confirmed(tangent, check)
        if linearity.holds_along(tangent) or model.forward.linear:
            return answer, linearity.presumed
        origin = answer.map_point


def check_jacobian(model: Any, at: Vector = None, seed: int = 0) -> JacobianCheck:
    """Check the model's own Jacobian, its transpose and the gradient, in a few solves. Collective.

    It returns their relative errors at the parameter `at`, by default the initial mean, and raises a
    ValueError that names the methods to look at if any is above 0.2%.
    """
    adapter, seed = adapt(model, factorize=False), as_count(seed, "seed", minimum=0)
    with adapter.opened():
        forward, state = next(_routes(adapter.own_routes, adapter, _starts(adapter, at)[0]))
        outcome = check_derivatives(WhitenedModel(forward, adapter.space), state, seed)
    outcome.require()
    return outcome


def _starts(adapter: Adapter, start: Vector | Result) -> tuple[Floats | None, Floats | None]:
    """Where the searches for the MAP and MUD points begin, if the user says."""

    def column(point: Vector) -> Floats | None:
        return None if point is None else as_block(adapter.layout, [point], "The starting point")

    if not isinstance(start, Result):
        return column(start), None
    labels = start.space.layout.labels
    map_point, mud_point = (
        LabelledValues(point, labels.names) if labels else point for point in (start.map_point, start.mud_point)
    )
    return column(map_point), column(mud_point if any(s.stage == "MUD" for s in start.history) else None)


def _routes(routes: Callable, adapter: Adapter, start: Floats | None) -> Iterator[tuple[Forward, State]]:
    try:
        yield from routes(adapter.space.mean if start is None else start)
    except ForwardSolveError as error:
        place = "the initial mean" if start is None else "the starting point"
        raise ValueError(
            f"The model cannot be solved at {place}: {error} Check its data, or give another start."
        ) from error
