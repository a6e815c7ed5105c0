"""What an inversion found: all that a stored result holds, and that a picture shows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..algorithms.newton import Iteration
from ..algorithms.restarts import is_far_off
from ..core.inputs import Floats
from ..core.parallel import Comm
from ..core.protocols import Adapter, Coordinates, Vector
from ..core.spectrum import Predictability, curvatures
from ..population.densities import Densities
from ..population.estimate import PopulationEstimate
from ..sampling.gaussian import LowRankGaussian
from ..sampling.nonlinearity import gaussian_form


@dataclass(repr=False, eq=False)
class Findings:
    """Every attribute is the same on every rank, and printing needs no other rank."""

    adapter: Adapter
    route: int
    """The place, among the adapter's routes, of the one that the user's own methods confirmed."""
    factorize: bool | None
    method: str
    mud_point: Vector
    map_point: Vector
    directions: Floats
    """The coordinates of the directions that go with `spectrum`."""
    spectrum: Floats
    """Every σ that was computed, descending: the kept ones, and the leading dropped ones."""
    rank: int
    """The number of directions kept."""
    predictability: Predictability
    mud_misfit: float
    map_misfit: float
    data: dict[str, Floats]
    """For finitely many data: the "observed" mean, its "deviation", and the "mud" and "map" predictions."""
    reproduced: float
    """The update's variance over the observed one, averaged over the data. NaN where that is not known."""
    linear: bool
    nonlinearity: float
    """How far Gaussian samples' data miss their linearization, at worst, in observed standard deviations."""
    nonlinearity_samples: int
    converged: bool
    history: list[Iteration]
    pde_solves: int
    """Every forward, adjoint and incremental right-hand side of `solve`. A time sweep is one."""
    seconds: float
    estimate: PopulationEstimate | None = None
    """The fit of a `Population`."""
    dual: Floats | None = None
    """Its directions as functionals, where the space could find them only by an iteration."""

    def __post_init__(self) -> None:
        space, kept = self.space, slice(self.rank)
        mud_point, map_point = map(space.layout.column, (self.mud_point, self.map_point))
        self._densities = (
            Densities(space, self.directions, mud_point, self.estimate, self.dual) if self.estimate else None
        )
        self.updated: LowRankGaussian = (
            self._densities.updated
            if self._densities
            else LowRankGaussian(space, self.directions[:, kept], self.spectrum[kept] ** 2, mud_point)
        )
        """The updated density. For a nonlinear model it is a Gaussian approximation: see `sample_consistent`."""
        self.posterior = LowRankGaussian(space, self.directions, curvatures(self.spectrum, 0), map_point)
        """The Bayesian posterior, or its Laplace approximation."""
        self.initial = LowRankGaussian(space, self.directions[:, :0], self.spectrum[:0], space.mean)
        """The initial density, with the same methods."""

    @property
    def model(self) -> Any:
        return self.adapter.model

    @property
    def space(self) -> Coordinates:
        return self.adapter.space

    @property
    def everyone(self) -> Comm:
        """The ranks that hold this result."""
        return self.adapter.layout.groups.everyone

    @property
    def singular_values(self) -> Floats:
        """The kept σ, descending."""
        return self.spectrum[: self.rank]

    @cached_property
    def eigenpairs(self) -> tuple[Floats, Any]:
        """The d, U of `hp.doublePassG`, for the whole of `spectrum`. A function's U is an array of columns."""
        return self.spectrum**2, self.space.layout.multivector(self.posterior.primal_directions)

    @property
    def _residual(self) -> Floats:
        return (self.data["mud"] - self.data["observed"]) / self.data["deviation"]

    def __repr__(self) -> str:
        sigma = self.singular_values
        spectrum = f", σ from {sigma[0]:.3g} to {sigma[-1]:.3g}" if self.rank else ""
        dropped = f"{'' if self.data else 'at least '}{self.predictability.dropped} dropped"
        lines = {
            "rank": f"{self.rank}{spectrum}; {dropped}",
            "misfit": f"{self.mud_misfit:.4g} at the MUD point, {self.map_misfit:.4g} at the MAP point",
            "predictability": str(self.predictability),
        }
        if self.data and not self.estimate and is_far_off(self._residual):
            lines["misfit"] += "; FAR OFF: the model does not give the observed mean"
        if np.isfinite(self.reproduced):
            lines["spread"] = f"the update reproduces {self.reproduced:.0%} of the observed variance"
        work = f"{self.pde_solves} {self.adapter.unit}, {len(self.history)} steps"
        lines |= {"work": f"{work}, {self.seconds:.2f} s ({self.method})", **self.adapter.remarks}
        if self.estimate:
            lines["population"] = (
                f"{len(self.estimate.specimen_indices)} specimens: print(result.population) has the fit"
            )
        elif not self.rank:
            lines["note"] = "no direction is kept, so the updated density has the initial spread"
        elif not self.linear:
            lines["Gaussian form"] = gaussian_form(self.nonlinearity, self.nonlinearity_samples)
        data = f"{len(self.data['observed'])} data" if self.data else "data of unknown number"
        title = (
            f"MUD point of a {'linear' if self.linear else 'nonlinear'} model with {self.space.layout.size} "
            f"unknowns and {data}{'' if self.converged else ': NOT CONVERGED'}"
        )
        return "\n".join([title, *(f"  {label:<16}{text}" for label, text in lines.items())])
