"""The observed density, as a hIPPYlib misfit."""

from contextlib import AbstractContextManager, nullcontext

import dolfin as dl
import hippylib as hp
import numpy as np
from numpy.typing import ArrayLike

from ...core.covariance import Covariance
from ...core.inputs import Floats, as_floats
from ...core.labels import align_square
from ...core.parallel import ALONE, Comm, require_same, together, total
from ...core.sensor_order import as_data, data_labels, row_order, square_labels
from ...core.statistic_rows import omit_statistic_rows
from ..vectors import Vector, assign, entries
from .operator import Operator, Sensors, as_operator, is_matrix, own_columns, require_same_matrix, shape, whole
from .replicates import as_table, sample_variances, table_labels


class GaussianObservation(hp.Misfit):
    """The misfit ½‖Bu − mean‖² in the precision of the observed density N(mean, covariance).

    B is a dolfin matrix, or a SciPy or NumPy one with a column for each global unknown of the state.
    The covariance is one variance, a vector of them, or a matrix. Data are whole arrays in the order
    of B's rows, the same on every rank; a vector state's may have one row for each point.
    Labelled data are matched by their labels, with each other and with B's.
    """

    def __init__(self, B: Operator, mean: ArrayLike | Vector, covariance: ArrayLike) -> None:
        if isinstance(mean, dl.cpp.la.GenericVector):
            mean = whole(mean)
        with _on_every_rank(B):
            self.B = as_operator(B)
            size = shape(self.B)[0]
            order = row_order(B, size, data_labels(mean, "mean"), square_labels(covariance, "covariance"))
            values = as_data(mean, "mean", size, order)
            spread = Covariance(align_square(covariance, "covariance", order), size)
        if is_matrix(B):
            require_same(B.mpi_comm(), np.concatenate([values, spread.variances]), "The observed mean and covariance")
        self.sensors = Sensors(self.B, values, spread)

    @classmethod
    def from_samples(cls, B: Operator, replicates: ArrayLike, covariance: str = "full") -> GaussianObservation:
        """The density of a population: one row of measurements for each specimen.

        It has the table's mean and sample covariance. `solve` refuses it where the update would be narrower than
        the table; `Population` takes any table.
        """
        with _on_every_rank(B):
            size = shape(as_operator(B))[0]
            replicates = omit_statistic_rows(replicates, "replicates", _get_comm(B))
            table = as_table(replicates, "replicates", size, row_order(B, size, table_labels(replicates, "replicates")))
            if str(covariance).lower() != "full":
                raise ValueError(
                    f'covariance must be "full", not {covariance!r}: variances alone would count correlated readings '
                    "as independent evidence. Pass the table to mud.Population."
                )
            sample_variances(table, "replicates")  # names a constant column
            if len(table) <= size:
                raise ValueError(
                    f"A full covariance of {size} data needs more than {size} replicates, but there are {len(table)}. "
                    "Pass the table to mud.Population, which takes more readings than specimens."
                )
        observed = cls(B, table.mean(axis=0), np.cov(table, rowvar=False))
        observed.sensors.table = table
        return observed

    @classmethod
    def from_readings(cls, B: Operator, readings: ArrayLike, noise: ArrayLike | None = None) -> GaussianObservation:
        """The weighted mean error of noisy readings of one specimen: one row for each repeat.

        `noise` is the covariance of one row, by default its sample variances. Unlike a population's, this
        density narrows as rows accumulate, so the MUD point estimates the one true parameter.
        """
        with _on_every_rank(B):
            size = shape(as_operator(B))[0]
            readings = omit_statistic_rows(readings, "readings", _get_comm(B))
            order = row_order(B, size, table_labels(readings, "readings"), square_labels(noise, "noise"))
            table = as_table(readings, "readings", size, order)
            if noise is None:
                spread = sample_variances(table, "readings")
            else:
                spread = as_floats(align_square(noise, "noise", order), "noise")
        return cls(B, table.mean(axis=0), spread / len(table))

    @property
    def mean(self) -> Floats:
        return self.sensors.mean

    def _residual(self, x: list) -> Floats:
        return self.sensors.residual(self.sensors.predict(x[hp.STATE]))

    def cost(self, x: list) -> float:
        return float(np.sum(self._residual(x) ** 2) / 2)

    def grad(self, i: int, x: list, out: Vector) -> None:
        if i == hp.STATE:
            assign(out, self.sensors.apply_transpose(self._residual(x)))
        else:
            out.zero()

    def setLinearizationPoint(self, x: list, gauss_newton_approx: bool = False) -> None:
        """The misfit is quadratic, so its Hessian has no point."""

    def apply_ij(self, i: int, j: int, dir: Vector, out: Vector) -> None:
        if i == j == hp.STATE:
            self.sensors.attach(dir)
            assign(out, self.sensors.apply_transpose(self.sensors.apply(entries(dir)[:, None])))
        else:
            out.zero()


def _get_comm(B: Operator) -> Comm:
    return B.mpi_comm() if is_matrix(B) else ALONE


def _on_every_rank(B: Operator) -> AbstractContextManager[None]:
    """Errors are shared among B's ranks. An array has none, and its data are compared when it meets a state."""
    return together(_get_comm(B))


def readings(B: Operator, state: Vector) -> Floats:
    """B u as a whole array in sensor order, the same on every rank, which `get_local` does not give. Collective."""
    vector = state.vector() if isinstance(state, dl.Function) else state
    known = isinstance(vector, dl.cpp.la.GenericVector)
    with together(vector.mpi_comm()) if known else nullcontext():
        matrix = as_operator(B)
        unknowns = shape(matrix)[1]
        if not known or vector.size() != unknowns:
            raise ValueError(f"state must be a dolfin vector or function with the {unknowns} unknowns that B observes.")
    if is_matrix(matrix):
        return whole(matrix * vector)
    require_same_matrix(vector.mpi_comm(), matrix)
    return total(vector.mpi_comm(), own_columns(matrix, vector).T @ entries(vector))
