"""A hIPPYlib model, as the method sees it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import hippylib as hp
import numpy as np

from ..core.inputs import Floats
from ..core.parallel import Comm, rank_generator
from ..core.protocols import Adapter, Forward, ForwardSolveError, State
from ..population.table import Population
from .copies import require_same_numbering, require_same_prior, solved_by_all
from .dirichlet_time import require_advancing_dirichlet_values
from .dofs import dof_keys, element_name
from .double_pass import double_pass_subspace
from .forwards.base import ModelForward, Route
from .forwards.field import FieldForward
from .forwards.opaque import OpaqueForward
from .forwards.sensor import SensorForward
from .jacobians.methods import ModelSolver
from .joint_routes import joint_routes, preserved_throughout, separable_parts
from .misfits import is_stock_field, sensor_data
from .priors import PriorCoordinates, coordinates_for
from .routes import changed_methods, fast_routes, follows_stock_convention, own_routes
from .solver_communicators import SolverRebinder
from .stock import Model, ModelState, is_stock, parameter_space, snapshots
from .tables import table_data
from .vectors import DolfinLayout, assign

_REQUIRED = (
    "prior generate_vector solveFwd setPointForHessianEvaluations "
    "solveFwdIncremental solveAdjIncremental applyC applyCt"
)
_REQUIRED_FOR_A_MISFIT = "cost solveAdj evalGradientParameter applyWuu"
_MISFIT_METHODS = {"cost", "solveAdj", "evalGradientParameter", "applyWuu", "setPointForHessianEvaluations"}
# In initial standard deviations: the first at which a finite difference shows the increments' sign.
_SIGN_STEPS = (1e-3, 1e-6, 1e-9)
_ROUND_OFF = 1e-13  # of a cost that ranks may sum in any order
_SAME_COST = 1e-3  # far above the error of a prior's iterative solvers


class HippylibAdapter(Adapter):
    """It refuses what is not Gaussian, and chooses the fastest forms that honour the rest."""

    layout: DolfinLayout

    def __init__(self, model: Model, factorize: bool | None = None, everyone: Comm = None) -> None:
        _require_methods(model)
        self.model, self._factorize = model, factorize
        self.layout = DolfinLayout(model.generate_vector(hp.PARAMETER), everyone)
        require_same_numbering(model, self.layout)
        self.methods = {"double-pass": double_pass_subspace}

    @cached_property
    def space(self) -> PriorCoordinates:
        with self.layout.working():
            space = coordinates_for(self.model.prior, self.layout, self._factorize)
            require_same_prior(space)
        return space

    @property
    def _population(self) -> Population | None:
        misfit = getattr(self.model, "misfit", None)
        return misfit if isinstance(misfit, Population) else None

    def unknowns(self) -> tuple[Floats, str]:
        functions = parameter_space(self.model)
        return dof_keys(functions), element_name(functions)

    @contextmanager
    def opened(self) -> Iterator[None]:
        rebinder = SolverRebinder(self.layout.comm)
        with self.layout.working(), rebinder.rebind(self.model, "model"), preserved_throughout(self.model):
            yield

    def routes(self, at: Floats) -> Iterator[tuple[Forward, State]]:
        return self._opened_at(at, self._forwards(at))

    def own_routes(self, at: Floats) -> Iterator[tuple[Forward, State]]:
        if self._population:
            return self._opened_at(at, self._table_forwards(self._population, at))
        return self._opened_at(at, self._opaque_forwards(at))

    def _forwards(self, at: Floats) -> Iterator[ModelForward]:
        model = self.model
        if self._population:
            return self._table_forwards(self._population, at)
        data = sensor_data(model)
        if not isinstance(model, hp.Model) or changed_methods(model) & _MISFIT_METHODS or not snapshots(self._ones()):
            return self._opaque_forwards(at)
        methods = ModelSolver(model, self.layout)
        fast = self._fast_routes(model, methods, at)
        routes = fast or own_routes(model, methods)
        if data:
            return (SensorForward(data, model, self.layout, route) for route in routes)
        direct = not is_stock_field(model) and self._measures_parameter(model.misfit.cost, at)
        if fast is None and not direct:  # the model's own gradient is then as cheap as ours
            return self._opaque_forwards(at)
        if direct:
            self._require_parameter_block(at)
        if not is_stock_field(model):  # a user's misfit may be nonlinear, or wrong
            routes = (route._replace(linear=False, derived=False) for route in routes)
        return (FieldForward(direct, model, self.layout, route) for route in routes)

    def _fast_routes(self, model: hp.Model, methods: ModelSolver, at: Floats) -> Iterator[Route] | None:
        if parts := separable_parts(model):
            return joint_routes(parts, [self._routes_of_experiment(part, at) for part in parts], self.layout)
        return None if self._factorize is False else fast_routes(model, methods, self._factorize)

    def _routes_of_experiment(self, part: hp.Model, at: Floats) -> Iterator[Route]:
        """Each may have its own sign for the increments."""
        methods = ModelSolver(part, self.layout)
        for route in self._fast_routes(part, methods, at) or own_routes(part, methods):
            if route.jacobian is methods and not follows_stock_convention(part):
                forward = FieldForward(False, part, self.layout, route)
                with suppress(ForwardSolveError):  # the joint solve reports it
                    methods.sign *= self._sign(forward, forward.evaluate(at))
            yield route

    def _table_forwards(self, population: Population, at: Floats) -> Iterator[ModelForward]:
        """A table is read from the state, so none of the model's methods for its misfit is used."""
        model, methods = self.model, ModelSolver(self.model, self.layout)
        data = table_data(population, model.generate_vector(hp.STATE), self.layout.groups.everyone)
        fast = self._fast_routes(model, methods, at) if isinstance(model, hp.Model) else None
        return (SensorForward(data, model, self.layout, route) for route in fast or own_routes(model, methods))

    def _opaque_forwards(self, at: Floats) -> Iterator[ModelForward]:
        model, methods = self.model, ModelSolver(self.model, self.layout)
        if self._measures_parameter(lambda x: model.cost(x)[2], at):
            raise ValueError(
                "The model's misfit depends on the parameter itself, and its Gauss-Newton methods leave that part "
                "out. Give an hp.Model whose hp.Misfit has those blocks in apply_ij, and override none of "
                f"{', '.join(sorted(_MISFIT_METHODS))}."
            )
        routes = own_routes(model, methods)
        return (OpaqueForward(methods, self.space.mean, model, self.layout, route) for route in routes)

    def _opened_at(self, at: Floats, forwards: Iterator[ModelForward]) -> Iterator[tuple[Forward, State]]:
        failures, opened = [], False
        for forward in forwards:
            try:
                with require_advancing_dirichlet_values(self.model):
                    state = solved_by_all(forward, at, self.layout)
            except ForwardSolveError as error:
                failures.append(str(error))
                continue
            self._require_gaussian_prior(state)
            if isinstance(forward.route.jacobian, ModelSolver) and not follows_stock_convention(self.model):
                forward.route.jacobian.sign *= self._sign(forward, state)
            opened = True
            yield forward, state
        if not opened:
            raise ForwardSolveError(failures[0])

    def _sign(self, forward: Forward, state: State) -> int:
        """−1 if the increments point backward. hIPPYlib's Hessian takes either sign, so models come with both."""
        move = self._direction()
        response = forward.push(state, move)
        functional = forward.weigh(state, response)
        energy = forward.pair(functional, response).item()
        for step in _SIGN_STEPS:
            with suppress(ForwardSolveError):
                change = forward.difference(forward.evaluate(state.parameter + step * move, state), state)
                along = forward.pair(functional, change).item() / step
                if energy / 2 <= abs(along) <= 2 * energy:
                    return -1 if along < 0 else 1
        return 1  # the derivative check says what is wrong

    def _direction(self) -> Floats:
        """A change of the parameter by one initial standard deviation."""
        block = self.space.from_dual(self.layout.random(1, rank_generator(self.space.comm, 0)))
        return self.space.to_primal(block) / self.space.norm(block)

    def _ones(self) -> ModelState:
        """A state with no zeros, which could hide a factor."""
        state = self.model.generate_vector(hp.STATE)
        for vector in snapshots(state):
            assign(vector, np.ones(vector.local_size()))
        return state

    def _measures_parameter(self, cost: Callable[[list], float], at: Floats) -> bool:
        """Whether the cost changes with the parameter, at a fixed state."""
        state, move = self._ones(), self._direction()
        with np.errstate(all="ignore"):
            costs = [cost([state, self.layout.vector(at + step * move), None]) for step in (0, 1, -1)]
            return bool(np.ptp(costs) > _ROUND_OFF * np.abs(costs).max())

    def _require_parameter_block(self, at: Floats) -> None:
        misfit, out = self.model.misfit, self.model.generate_vector(hp.PARAMETER)
        misfit.setLinearizationPoint([self._ones(), self.layout.vector(at), None], True)
        misfit.apply_ij(hp.PARAMETER, hp.PARAMETER, self.layout.vector(self._direction()), out)
        if not out.norm("l2") > 0:
            raise ValueError(
                "The misfit's cost depends on the parameter itself, but its apply_ij(PARAMETER, PARAMETER, ...) "
                "gives zero. Give the Gauss-Newton Hessian's blocks for the parameter there."
            )

    def _require_gaussian_prior(self, state: State) -> None:
        """Refuse a model whose regularization is not ½‖m − mean‖² in the precision of `model.prior`."""
        if self.space.factorized and is_stock(self.model, hp.Model):
            return
        parameter = self.layout.vector(self.space.mean + self._direction())
        if self._population:  # the model's own cost would ask the table for one
            regularization = self.model.prior.cost(parameter)
        else:
            regularization = self.model.cost([state.solution, parameter, None])[1]
        if not abs(regularization - 0.5) < _SAME_COST:
            raise ValueError(
                f"The model's regularization is {regularization:.4g} where the Gaussian of prior.mean and "
                "prior.Rsolver gives 0.5. The initial density must be Gaussian, and must be `model.prior`."
            )


def _require_methods(model: Model) -> None:
    has_table = isinstance(getattr(model, "misfit", None), Population)
    required = _REQUIRED if has_table else f"{_REQUIRED} {_REQUIRED_FOR_A_MISFIT}"
    missing = [name for name in required.split() if not hasattr(model, name)]
    if missing:
        raise ValueError(
            f"model must be an hp.Model or have its methods, but this {type(model).__name__} "
            f"has no {', '.join(missing)}."
        )
    if not all(hasattr(model.prior, name) for name in ("R", "Rsolver")):
        raise ValueError(
            f"model.prior must be a Gaussian prior with R and Rsolver, not a {type(model.prior).__name__}. "
            "The order is hp.Model(pde, prior, misfit)."
        )
