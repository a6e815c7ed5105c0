"""All that the method asks of a model. An adapter answers it for one kind of model.

A *block* is a NumPy array with this rank's rows, and one vector in each column. Every method is collective.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .blocks import combine
from .fields import Field, Shape
from .groups import Groups
from .inputs import Floats, as_vector
from .labels import Labels
from .parallel import Comm, total
from .readings import Readings

Vector = Any  # a parameter as the user holds it
Increments = Any  # linearized changes of what is observed, one for each column of a block
Sampler = Callable[[int, np.random.Generator], tuple[Floats, Floats]]


class ForwardSolveError(RuntimeError):
    """The model has no finite solution at this parameter. It is raised on every rank."""


class Layout(Protocol):
    """How the parameter's unknowns are spread over the ranks."""

    comm: Comm
    """The ranks of one copy of the model."""
    groups: Groups
    size: int
    start: int
    """This rank's first unknown."""
    rows: int
    """This rank's number of unknowns."""
    kind: str
    """What a parameter is to the user, for messages."""
    labels: Labels | None = None
    """The names of the unknowns, with which labelled input is matched."""

    def vector(self, values: Floats) -> Vector:
        """A new vector from one column."""

    def column(self, vector: Vector) -> Floats:
        """The inverse of `vector`."""

    def multivector(self, block: Floats) -> Any:
        """A block as the user's library holds several vectors."""

    def is_spread(self, value: object) -> bool:
        """Whether a user's value is spread over the ranks, and not whole on each."""
        return False

    def read(self, value: Any, name: str) -> Floats:
        """This rank's column of a user's parameter, which may be a whole row as from `to_numpy`. Not collective."""
        if not self.is_spread(value) and (np.iterable(value) or self.size == 1):
            row = as_vector(value, name)
            if row.size == self.size:
                return row[self.start : self.start + self.rows, None].copy()
        raise ValueError(
            f"{name} must be {self.kind}, which has {self.size} unknowns, or an array of that many, "
            "whole on every rank."
        )

    def working(self) -> AbstractContextManager[None]:
        """The setting for long work on blocks."""
        return nullcontext()

    def inner(self, left: Floats, right: Floats) -> Floats:
        """leftᵀ right, in one reduction."""
        return total(self.comm, left.T @ right)

    def random(self, count: int, generator: np.random.Generator) -> Floats:
        return generator.standard_normal((count, self.rows)).T


class Coordinates(Protocol):
    """Whitened coordinates for the parameter: those in which the initial density is N(0, I).

    With C = R0⁻¹ the initial covariance, one block of coordinates stands for both a block of
    deviations δ from the initial mean (primal) and the functionals R0 δ (dual). `inner` is δᵀ R0 δ'.
    The algorithms only add, scale and take inner products of coordinates, so none of them applies R0.
    """

    layout: Layout
    comm: Comm
    mean: Floats
    """The initial mean, as one column."""
    can_sample: bool
    mixed_units: bool = False
    """Whether each unknown may have units of its own."""
    invertible: bool = True
    """Whether `from_primal` and `to_dual` are cheap and exact. If not, a stored result holds coordinates too."""
    names: list[Hashable] | None = None
    """The user's name of each unknown."""

    @property
    def rows(self) -> int:
        """The height of a block of coordinates."""

    def from_dual(self, dual: Floats) -> Floats: ...

    def from_primal(self, primal: Floats) -> Floats: ...

    def to_dual(self, block: Floats) -> Floats: ...

    def to_primal(self, block: Floats) -> Floats: ...

    def inner(self, left: Floats, right: Floats) -> Floats:
        """All inner products, in one reduction. Give the narrower block on the right."""

    def squared_norms(self, block: Floats) -> Floats: ...

    def resync(self, block: Floats) -> Floats:
        """The same coordinates, rid of any redundancy's mismatch that cancellation has magnified."""

    def sample(self, count: int, generator: np.random.Generator) -> Floats:
        """Primal draws from N(0, C)."""

    def sampler(self, directions: Floats) -> Sampler:
        """`sample`, with each draw's components along these directions too."""
        functionals = self.to_dual(directions)

        def draw(count: int, generator: np.random.Generator) -> tuple[Floats, Floats]:
            draws = self.sample(count, generator)
            return draws, self.layout.inner(functionals, draws)

        return draw

    def mass(self, primal: Floats) -> Floats:
        """The weights of an integral over the domain, times a block."""

    def fields(self) -> list[Field]:
        """The shapes by which specimens may differ. With no length to change, they are C and the smoother C³."""

        def covariance(dual: Floats) -> Floats:
            return self.to_primal(self.from_dual(dual))

        def smoothed(primal: Floats) -> Floats:
            return covariance(self.mass(primal))

        own = Shape(np.nan, covariance, self.sample)
        cubed = Shape(
            np.nan, lambda dual: smoothed(smoothed(covariance(dual))), lambda *draws: smoothed(self.sample(*draws))
        )
        return [Field("the parameter", np.ones(self.layout.rows, dtype=bool), [own, cubed])]

    def norm(self, column: Floats) -> float:
        return float(np.sqrt(abs(self.squared_norms(column)[0])))

    def rescale(self, block: Floats, directions: Floats, factors: Floats | float) -> Floats:
        """Multiply the block's components along orthonormal directions by the factors; keep the rest.

        It projects twice, so that a factor of 1e-12 is not lost in the first projection's round-off.
        """
        components = self.inner(directions, block)
        rest = block - combine(directions, components)
        leftover = self.inner(directions, rest)
        return rest + combine(directions, ((components + leftover).T * factors).T - leftover)


@dataclass(eq=False)
class State:
    """The model, solved at one parameter."""

    parameter: Floats
    solution: Any
    """Whatever the adapter needs to keep."""
    misfit: float = np.nan
    gradient: Floats | None = None


class Data(Protocol):
    """Finitely many data, whole on every rank. Where there are such, increments are whitened data."""

    observed: Floats
    variances: Floats
    table: Floats | None
    """The specimens' readings that the observed density was fitted to, if it was."""
    correlated: bool
    readings: Readings | None = None
    """A `Population`'s table. The data are then in their own units, and `observed` is not used."""

    def predict(self, state: State) -> Floats:
        """The model's data, in their own units."""

    def whiten(self, block: Floats) -> Floats:
        """From the data's own units to observed standard deviations."""

    def color(self, block: Floats) -> Floats:
        """The inverse of `whiten`."""

    @property
    def size(self) -> int:
        return len(self.observed)

    @property
    def sensors(self) -> np.ndarray:
        """The sensor that each datum is from, numbered from 0. Its components, times and experiments share one."""
        return np.arange(self.size)

    @property
    def sensor_names(self) -> list[Hashable] | None:
        return None

    def residual(self, state: State) -> Floats:
        return self.whiten((self.predict(state) - self.observed)[:, None])


class Forward(Protocol):
    """The misfit as a function of the parameter, and its Gauss-Newton derivatives.

    `push` makes increments from changes of the parameter, `inner` measures them in observed standard
    deviations, and `pull` is the adjoint. So `pull(push(block))` is the Gauss-Newton Hessian's action.
    """

    data: Data | None
    solves: int
    """The count of right-hand sides so far."""
    linear: bool
    """Whether the data are proved to be affine in the parameter."""
    derived: bool
    """Whether the adapter made the derivatives itself, so that no user's code can have them wrong."""
    suspects: dict[str, str]
    """What the user should look at if the "jacobian", its "transpose" or the "gradient" is wrong. With no suspects,
    derivatives are never refused."""
    free_products: bool = False
    """Whether products with the Jacobian cost next to nothing beside making it."""
    pull_price: int = 1
    """The solves that the first `pull` at a state takes."""
    may_be_noisy: bool = False
    """Whether the data are finitely many and may jump, as those of an adaptive solver do."""

    @property
    def width(self) -> int:
        """The narrowest block that solves at nearly full speed."""

    def evaluate(self, parameter: Floats, near: State | None = None) -> State:
        """Solve the model, starting from the state `near`, or raise `ForwardSolveError`."""

    def estimate(self, parameter: Floats, near: State) -> State:
        """The same to a thousandth of the change from `near`, which can be much cheaper after a short step."""
        return self.evaluate(parameter, near)

    def witness(self, parameter: Floats, near: State) -> State:
        """`evaluate` through the user's own methods alone, with none of the adapter's shortcuts."""

    def gradient(self, state: State) -> Floats: ...

    def push(self, state: State, block: Floats) -> Increments: ...

    def push_once(self, state: State, block: Floats) -> Increments:
        """The same for columns of about one initial standard deviation, where no other product will follow."""
        return self.push(state, block)

    def pull_functionals(self, state: State, functionals: Increments) -> Floats:
        """The transpose of `push`."""

    def difference(self, state: State, origin: State) -> Increments:
        """The true change from `origin` to `state`, as one increment."""

    def weigh(self, state: State, increments: Increments) -> Increments:
        """The functionals that take inner products with these increments."""

    def pair(self, functionals: Increments, increments: Increments) -> Floats:
        """Each functional's value on each increment."""

    def misfit_along(self, state: State, increment: Increments, step: float) -> float:
        """The misfit after so much of one increment, with no solve."""

    def pull(self, state: State, increments: Increments) -> Floats:
        return self.pull_functionals(state, self.weigh(state, increments))

    def inner(self, state: State, left: Increments, right: Increments) -> Floats:
        return self.pair(self.weigh(state, left), right)


class Adapter(Protocol):
    """One user's model. A result opens the model again through it."""

    model: Any
    layout: Layout
    methods: Mapping[str, Callable]
    """Its own ways to the informed subspace, by the name that `solve` knows them under."""
    unit: str = "PDE solves"
    """What `Forward.solves` counts."""
    remarks: Mapping[str, str] = {}
    """Its own lines for a result's summary, by their labels."""

    @property
    def space(self) -> Coordinates:
        """Made at the first use, which may take a factorization."""

    def unknowns(self) -> tuple[Floats, str]:
        """How a stored result knows the unknowns: a position and a component for each, and what they belong to."""

    def opened(self) -> AbstractContextManager[None]:
        """The setting for work on the model, which is left as it was found."""

    def routes(self, at: Floats) -> Iterator[tuple[Forward, State]]:
        """The ways that can solve the model at this parameter, each with its state there.

        The fastest comes first, and the last takes no shortcut. None outlives `opened`. Where there is
        no way, it raises `ForwardSolveError`.
        """

    def own_routes(self, at: Floats) -> Iterator[tuple[Forward, State]]:
        """Those whose derivatives are all the user's own."""
