"""The model, linearized about a point for each specimen."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from ..algorithms.whitened import Point, WhitenedModel
from ..core.fields import Mask
from ..core.inputs import Floats
from ..core.protocols import ForwardSolveError
from .errors import build_misfit_error
from .likelihood import apply_designs
from .specimens import MAX_BACKTRACKS, Modes, SpecimenFitter, SpecimenPoint, predict_readings
from .subspace import InformedSubspace
from .variances import LinearizedTable

MAX_UNSEEN_REMAINDER = 0.1  # of the readings' spread, which it widens by 1%


class Linearization:
    """Every method is collective.

    A few well-determined scalars are linearized at each specimen's conditional mode, with its own Jacobian (Lindstrom
    and Bates, Biometrics 46, 1990). With own Jacobians a field's mean would drift to where the model is most
    sensitive. So its specimens share the centre's, and take only their nonlinear remainder from a conditional draw.
    """

    subspace: InformedSubspace
    design: Floats
    """The Jacobian at a recent centre, with respect to the coefficients and in units of the scale."""

    def __init__(self, model: WhitenedModel, centre: Point, values: Floats, scale: Floats, own_designs: bool) -> None:
        """`model` has its data in their own units."""
        self.model, self.centre, self.values, self.scale, self.own_designs = model, centre, values, scale, own_designs
        self.points: list[SpecimenPoint | None] = [None] * len(values)
        self.relaxation = 1.0
        """The weight of the latest points against the earlier table."""
        self._earlier: LinearizedTable | None = None

    def set_subspace(self, subspace: InformedSubspace) -> None:
        self.subspace, self._earlier = subspace, None
        self._set_centre(self.centre)
        self.update_design()
        if indices := [i for i, point in enumerate(self.points) if point]:
            coefficients = subspace.compute_coefficients(np.hstack([self.get_point(i).parameter for i in indices]))
            for i, column in zip(indices, coefficients.T, strict=True):
                self.points[i] = self.get_point(i)._replace(coefficients=column)

    def update_design(self) -> None:
        self.design = self.model.forward.push(self.centre.state, self.subspace.primal) / self.scale[:, None]
        self.design_coefficients = self.centre_point.coefficients

    def get_point(self, index: int) -> SpecimenPoint:
        """Return a specimen's point, which is the centre until it has been fitted."""
        return self.points[index] or self.centre_point

    def move_centre(self, coefficients: Floats) -> None:
        """Move to these coefficients, or as near to them as the model can be solved."""
        step = self.subspace.directions @ coefficients[:, None] - self.centre.w
        for damping in 0.5 ** np.arange(MAX_BACKTRACKS):
            try:
                return self._set_centre(self.model.at(self.centre.w + damping * step, near=self.centre))
            except ForwardSolveError as error:
                failure = error
        raise build_misfit_error(f"it fails at the specimens' mean ({failure})") from failure

    def find_linear_range(self, is_used: Mask) -> Floats:
        """Return the root of the coefficients' initial covariance, shortened where the readings bound it by curvature.

        A direction that the Jacobian hardly sees may still move the readings at second order. The specimens then
        cannot vary along it by more than the table's spread allows.
        """
        _, sigma, directions = np.linalg.svd(np.linalg.qr(self.design[is_used], mode="r"))
        lengths, centre = np.ones(len(directions)), self.centre.state
        for k in np.flatnonzero(np.pad(sigma, (0, len(directions) - len(sigma))) < np.sqrt(is_used.sum())):
            with suppress(ForwardSolveError):
                move = self.subspace.primal @ directions[k, :, None]
                states = [self.model.forward.evaluate(centre.parameter + sign * move, centre) for sign in (-1, 1)]
                mean = np.mean([predict_readings(self.model.forward, state) for state in states], axis=0) / self.scale
                remainder = np.sqrt(np.mean((mean - self.centre_point.predictions)[is_used] ** 2))
                lengths[k] = 1 / np.sqrt(max(remainder / MAX_UNSEEN_REMAINDER, 1))
        return directions.T * lengths

    def build_table(self) -> LinearizedTable:
        points = list(map(self.get_point, range(len(self.points))))
        predictions, coefficients = (
            np.array(rows) for rows in zip(*((p.predictions, p.coefficients) for p in points), strict=True)
        )
        if not self.own_designs:
            designs, squares = self.design, np.mean(predictions**2, axis=0)
        elif any(self.points):
            designs, squares = np.array([self.design if p.design is None else p.design for p in points]), predictions**2
        else:
            designs, squares = np.broadcast_to(self.design, (len(points), *self.design.shape)), predictions**2
        table = LinearizedTable(self.values - predictions + apply_designs(designs, coefficients), designs, squares)
        if self._earlier is None or self.relaxation == 1:
            return table
        return LinearizedTable(
            *(old + self.relaxation * (new - old) for old, new in zip(self._earlier, table, strict=True))
        )

    def build_fitter(
        self, modes: Modes, measure_amplitude: Callable[[Floats], float], tolerance: float
    ) -> SpecimenFitter:
        forward, state = self.model.forward, self.centre.state
        return SpecimenFitter(
            forward, state, self.design, self.scale, modes, measure_amplitude, tolerance, self.own_designs
        )

    def update_points(self, fit_specimen: Callable[[int], SpecimenPoint], indices: Sequence[int]) -> None:
        self._earlier = self.build_table()
        for index, point in zip(indices, self.map_specimens(fit_specimen, indices), strict=True):
            self.points[index] = point

    def extrapolate_points(self, coefficients: Floats) -> None:
        """Move the specimens of a linear model to these rows of `coefficients`, without a solve."""
        centre = self.centre_point
        for index, row in enumerate(coefficients):
            shift = row - centre.coefficients
            parameter = centre.parameter + self.subspace.primal @ shift[:, None]
            self.points[index] = SpecimenPoint(parameter, row, centre.predictions + self.design @ shift)

    def map_specimens[T](self, work: Callable[[int], T], indices: Sequence[int]) -> list[T]:
        """Return work(index) for each index. Copies of the model share the work, and all their solves are counted."""
        forward, groups = self.model.forward, self.model.space.layout.groups

        def count_solves(position: int) -> tuple[T, int]:
            before = forward.solves
            return work(indices[position]), forward.solves - before

        before = forward.solves
        with groups.progress("fitting", "specimens", len(indices)) as bar:
            outcomes = groups.share(count_solves, len(indices), bar)
        forward.solves = before + sum(solves for _, solves in outcomes)
        return [value for value, _ in outcomes]

    def _set_centre(self, centre: Point) -> None:
        parameter, predictions = centre.state.parameter, predict_readings(self.model.forward, centre.state) / self.scale
        self.centre = centre
        self.centre_point = SpecimenPoint(parameter, self.subspace.compute_coefficients(parameter)[:, 0], predictions)
