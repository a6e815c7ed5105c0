"""Inexact Gauss-Newton-CG for the MAP and MUD points."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import isfinite

from ..core.inputs import Floats
from ..core.parallel import together
from ..core.protocols import ForwardSolveError, Vector
from .anderson import Anderson
from .cost import Cost, compute_cost_scale, full_hessian
from .preconditioner import Preconditioner
from .roughness import BEARABLE, hidden_by_noise, is_close, too_noisy
from .step_search import SearchResult, StepSearch
from .subspace import Subspace
from .whitened import Point, WhitenedModel

NOISE_FLOOR = 100  # times the tolerance: how far short of it the error of the model's own solvers may stop us
STALLED = 4  # steps that are no shorter than as many before them
NEGLIGIBLE = 1e-9  # in initial standard deviations; it ends the search where the initial mean is the answer
# Steps crawl if the last two of so many are not that much shorter than the first two. Good ones gain a digit each.
CRAWL, LEAST_GAIN = 4, 3
FULL_CG_STEPS = 20  # each takes a forward solve
FULL_REACH = 0.4  # of a step with the full Hessian, which may be nearly singular, relative to the point


@dataclass(frozen=True)
class Iteration:
    """One accepted step."""

    stage: str
    """Which point it is toward: MAP or MUD."""
    cost: float
    misfit: float
    step: float
    """Its length, relative to the distance from the initial mean, both in the initial precision."""
    damping: float
    """The share of the proposed step that the line search took."""
    cg_steps: int
    pde_solves: int
    """The count so far."""


Callback = Callable[[Iteration, Vector], object]


@dataclass
class NewtonCG:
    """The optimizer of both stages. Nothing in it depends on units or on the first gradient."""

    model: WhitenedModel
    tolerance: float
    max_iterations: int
    callback: Callback | None
    seed: int
    linear: bool
    """Whether the model seems linear. A wrong guess only costs time."""
    history: list[Iteration] = field(default_factory=list)
    failure: str | None = None
    found_no_descent: bool = False
    """Whether `failure` is that no step lowers the cost, which a wrong derivative would explain."""

    def minimize(self, stage: str, start: Point, subspace: Subspace | None, rank: int, guess: bool = True) -> Point:
        """The minimizer, with no regularization along the subspace's first `rank` directions.

        The subspace, if any, also gives the first preconditioner, and with `guess` the first step.
        No step raises the cost by more than round-off, so the point that is returned is the best one visited.
        Where this cannot converge it sets `failure`.
        """
        self._stage, self._last, self._cg_steps = stage, len(self.history) + self.max_iterations, 0
        self._subspace, self.found_no_descent = subspace, False
        self._preconditioner = Preconditioner(self.model, subspace, rank, self.seed, self.linear)
        cost = Cost(self.model, subspace.directions[:, :rank] if subspace else start.w[:, :0])
        self._search = StepSearch(cost, self._preconditioner)
        point = start
        if subspace and guess:
            step = subspace.minimizer(rank) - start.w
            found = self._search.try_guess(start, step)
            point = self._accept(cost, start, step, found) if found.point else start
        return self._descend(cost, point)

    def _descend(self, cost: Cost, point: Point) -> Point:
        inner = self.model.space.inner
        lengths: list[float] = []
        anderson, crawling = Anderson(inner), False
        while True:
            of_misfit = self._subspace.gradient(self.model, point) if self._subspace else self.model.gradient(point)
            gradient = cost.gradient(point, of_misfit)
            if self._preconditioner.subspace and self._is_small(point, -self._preconditioner.apply(gradient), gradient):
                return point
            step, accurate = self._newton_step(cost, point, gradient)
            if not isfinite(inner(step, step).item()):
                self.failure = f"The step toward the {self._stage} point overflows. Try another start."
                return point
            if accurate and self._is_small(point, step, gradient):
                return point
            if len(self.history) >= self._last:
                self._run_out(point)
                return point
            crawling = crawling or self._crawls(lengths)
            faster = self._full_step(cost, point, gradient, step) if crawling else anderson.extrapolate(point.w, step)
            newton_step, step = step, faster if inner(gradient, faster).item() < 0 else step
            if crawling:
                found = self._search.find_full_newton_step(point, step, gradient, newton_step)
            else:
                found = self._search.find_step(point, step, gradient)
            lengths.append(self._length(point, step))
            if self._ends_in_noise(point, newton_step, gradient, found, lengths):
                return point
            if found.point is None:
                if lengths[-1] > NOISE_FLOOR * self.tolerance:
                    self._report_no_descent(found.error_message)
                return point
            if found.damping < 1:
                anderson.forget()
            point = self._accept(cost, point, step, found)
            if self._has_stalled(lengths):
                return point

    def _newton_step(self, cost: Cost, point: Point, gradient: Floats) -> tuple[Floats, bool]:
        """A descent direction, and whether it is accurate."""
        self._cg_steps = 0
        for most in self._preconditioner.budgets(point, first=not self.history):
            step, accurate, taken = cost.step(partial(self.model.hessian, point), gradient, self._preconditioner, most)
            self._cg_steps += taken
            rough_will_do = self._preconditioner.subspace is None and not self._is_small(point, step, gradient)
            if accurate or rough_will_do:
                break
        self._preconditioner.charge(point, self._cg_steps)
        return step, accurate

    def _full_step(self, cost: Cost, point: Point, gradient: Floats, step: Floats) -> Floats:
        """Newton's own. The curvature is weighted by the residual after the Gauss-Newton step, which lacks the
        passing error of the stiff directions."""
        assert self.model.forward.data
        residual = self.model.forward.data.residual(point.state) + self.model.jacobian(point, step)
        try:
            full, _, taken = cost.step(
                full_hessian(self.model, point, residual), gradient, self._preconditioner, FULL_CG_STEPS
            )
        except ForwardSolveError:
            return step
        self._cg_steps += taken
        norm = self.model.space.norm
        return full * min(1, FULL_REACH * norm(point.w) / (norm(full) or 1))

    def _accept(self, cost: Cost, origin: Point, step: Floats, found: SearchResult) -> Point:
        point, length = found.point, found.damping * self._length(origin, step)
        assert point is not None
        solves = self.model.forward.solves
        self.history.append(
            Iteration(self._stage, cost(point), point.state.misfit, length, found.damping, self._cg_steps, solves)
        )
        if self.callback is not None:
            parameter = self.model.space.layout.vector(point.state.parameter)
            with together(self.model.space.layout.groups.everyone):
                self.callback(self.history[-1], parameter)
        return point

    def _length(self, point: Point, step: Floats) -> float:
        norm = self.model.space.norm
        return norm(step) / max(norm(point.w), norm(point.w + step), NEGLIGIBLE / self.tolerance)

    def _is_small(self, point: Point, step: Floats, gradient: Floats) -> bool:
        """Whether the step would change neither the parameter nor, in the stiff directions, the fit."""
        space = self.model.space
        return (
            space.norm(step) <= self.tolerance * space.norm(point.w) + NEGLIGIBLE
            and abs(space.inner(gradient, step).item())
            <= self.tolerance * compute_cost_scale(self.model, point) + NEGLIGIBLE
        )

    def _crawls(self, lengths: list[float]) -> bool:
        """Whether short steps shrink so slowly that the curvature which Gauss-Newton leaves out must matter."""
        recent = lengths[-CRAWL:]
        slow = len(recent) == CRAWL and min(recent[-2:]) > max(
            min(recent[:2]) / LEAST_GAIN, NOISE_FLOOR * self.tolerance
        )
        return slow and self.model.forward.data is not None and min(recent) < FULL_REACH

    def _has_stalled(self, lengths: list[float]) -> bool:
        """Whether small steps have stopped shrinking."""
        earlier, later = lengths[-2 * STALLED : -STALLED], lengths[-STALLED:]
        small = len(earlier) == STALLED and max(earlier + later) <= NOISE_FLOOR * self.tolerance
        return small and min(later) > min(earlier) / 2

    def _ends_in_noise(
        self, point: Point, step: Floats, gradient: Floats, found: SearchResult, lengths: list[float]
    ) -> bool:
        """Whether the search is in trouble because the model's noise hides what this step would gain."""
        if not self.model.forward.may_be_noisy:
            return False
        slope = self.model.space.inner(gradient, step).item()
        circling = len(lengths) > STALLED and min(lengths[-STALLED:]) > min(lengths[:-STALLED]) / 2
        stuck = found.point is None or (circling and len(lengths) % STALLED == 0)
        if not (stuck or (found.damping < 1 and is_close(slope, stuck))):
            return False
        jump = hidden_by_noise(self.model, point, step, slope, found.damping)
        if (jump > BEARABLE and stuck) or (jump and found.point is None and not is_close(slope, stuck)):
            self.failure = f"The {self._stage} point cannot be found. {too_noisy(jump)}"
            return True
        return 0 < jump <= BEARABLE and is_close(slope, stuck)

    def _report_no_descent(self, error_message: str | None) -> None:
        cause = (
            f"The forward solve fails there ({error_message}). Try another start, or a narrower initial density."
            if error_message
            else "The model may jump there, as a conditional can make it. Or else its solvers are too loose, or its "
            "gradient is wrong: try mud.check_jacobian."
        )
        self.found_no_descent = True
        self.failure = f"No step toward the {self._stage} point lowers the cost. {cause}"

    def _run_out(self, point: Point) -> None:
        self.failure = (
            f"The {self._stage} point has not converged in {self.max_iterations} iterations. Raise max_iterations, "
            "loosen tolerance, or go on from where this stopped with start=error.result. "
            f"The misfit is {point.state.misfit:.3g}; if that is far above the number of data, the model may be "
            "unable to give them, so check their order and units."
        )
