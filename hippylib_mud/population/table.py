"""The observed density as a lab has it: a table of specimens."""

import re
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.typing import ArrayLike

from ..core.inputs import Floats, as_floats, as_vector
from ..core.labels import Labels, align_square, align_vector, positions
from ..core.readings import Readings
from ..core.sensor_order import data_labels
from .sheet import Sheet, match_time_pairs, read_sheet

SYMMETRIC = 1e-6  # of a noise matrix, relative to its diagonal: room for single precision
PER_KIND = 3  # readings, on average, from which kinds guessed from names each show their own noise


class Experiment(NamedTuple):
    B: Any
    times: Floats | None
    sheet: Sheet
    kinds: np.ndarray


class Population:
    """Readings of many specimens, in place of a model's misfit or a `FunctionModel`'s observed density.

    Args:
        table: One row for each specimen, with NaN in the gaps. A row has a reading for each row of B, flat or as
            points × components; with `times`, it has those for each time. Labelled columns are matched with B's.
            A row whose label names a statistic, such as "Mean", is omitted and listed in `readings.omissions`.
        B: The sensors. A `FunctionModel` needs none. For `Experiments`, give a list of tables and a list of B.
        noise_variance: One number, one for each reading, or their covariance matrix. 0 says that the readings are
            exact, and None has it estimated. Several tables take a list, or one number for all.
        times: When a time-dependent state is read. Several tables take a list, with None for a steady one.
        kinds: A label for each reading, such as its unit. Each kind has its own level of estimated noise. By default
            they are B's, or with no B the columns' names without their numbers. Several tables take a list.
        keep_outliers: True uses every reading, even those that no plausible parameter can give.
    """

    def __init__(
        self,
        table: Any,
        B: Any = None,
        noise_variance: Any = None,
        times: ArrayLike | None = None,
        kinds: Any = None,
        *,
        keep_outliers: bool = False,
    ) -> None:
        self.several = isinstance(B, list | tuple) and all(hasattr(b, "mpi_comm") or np.ndim(b) == 2 for b in B)
        arguments = table, B, noise_variance, times, kinds
        given = _each_experiment(*arguments) if self.several else [arguments]
        self.experiments, noises = [], []
        for number, (rows, sensors, noise, when, labels) in enumerate(given):
            suffix = f"[{number}]" * self.several
            when = None if when is None else as_vector(when, f"times{suffix}")
            sheet = read_sheet(rows, f"table{suffix}", sensors, when)
            self.experiments.append(
                Experiment(sensors, when, sheet, _kinds(labels, f"kinds{suffix}", sensors, when, sheet))
            )
            noises.append(None if noise is None else _noise(noise, f"noise_variance{suffix}", sheet, when))
        self.readings = replace(_joined(self.experiments, noises), keep_outliers=bool(keep_outliers))
        measured = np.count_nonzero(~np.isnan(self.readings.values).all(axis=1))
        if measured < 2:
            raise ValueError(
                f"A spread needs at least 2 specimens with readings, but the table has {measured}: {self}."
            )

    def __repr__(self) -> str:
        count, size = self.readings.values.shape
        omissions = "".join(f"; omitted {phrase}" for phrase in self.readings.omissions)
        gap_fraction = np.isnan(self.readings.values).mean()
        return f"Population({count} specimens × {size} readings, {gap_fraction:.0%} gaps{omissions})"

    def setLinearizationPoint(self, x: list, gauss_newton_approx: bool = False) -> None:
        """An `hp.Model` tells its misfit of each point."""

    def cost(self, *arguments: object) -> float:
        raise ValueError(
            "A Population is a table, and has no cost: give its model to mud.solve, and keep it in the model's "
            "attribute `misfit`. For hIPPYlib's own algorithms, use mud.GaussianObservation.from_samples."
        )

    grad = apply_ij = cost


def _each_experiment(tables: Any, operators: Any, noise: Any, times: Any, kinds: Any) -> list[tuple]:
    count = len(operators)
    lists = {"table": tables, "noise_variance": noise, "times": times, "kinds": kinds}
    lists |= {name: [value] * count for name, value in lists.items() if name != "table" and not np.iterable(value)}
    for name, values in lists.items():
        if not isinstance(values, list | tuple) or len(values) != count or not count:
            raise ValueError(f"There are {count} B, so {name} must be a list with one entry for each.")
    return list(zip(lists["table"], operators, lists["noise_variance"], lists["times"], lists["kinds"], strict=True))


def _noise(given: Any, name: str, sheet: Sheet, times: Floats | None) -> Floats:
    """A variance for each of a specimen's readings, or their matrix."""
    _, count, size = sheet.values.shape
    array = as_floats(
        given.toarray() if scipy.sparse.issparse(given) else align_square(given, name, sheet.columns), name
    )
    is_matrix = array.shape in ((size, size), (count * size, count * size)) and array.size > 1
    if is_matrix and array.shape == sheet.shape:
        raise ValueError(f"{name} of shape {array.shape} may be variances or a covariance. Flatten the variances.")
    flat = array.squeeze().ndim < 2 or array.shape in (sheet.shape, sheet.shape[1:])
    if not is_matrix and not (flat and array.size in (1, size, count * size)):
        raise ValueError(
            f"{name} has shape {array.shape}. Give one variance, {size} of them, or a {size}×{size} matrix"
            + (f"; or the same for all {count * size} readings of a specimen." if count > 1 else ".")
        )
    variances = array.diagonal() if is_matrix else array.ravel()
    if not is_matrix and array.squeeze().ndim > 1:
        variances = variances[_match_variance_table(given, name, sheet, times) or slice(None)]
    if (variances < 0).any():
        raise ValueError(f"{name} must not be negative, but variance {variances.argmin()} is {variances.min():g}.")
    if not is_matrix or np.count_nonzero(array) == np.count_nonzero(variances):
        return np.resize(variances, count * size)
    deviations = np.sqrt(np.where(variances > 0, variances, 1))
    correlation = array / deviations / deviations[:, None]
    if np.abs(correlation - correlation.T).max() > SYMMETRIC or np.linalg.eigvalsh(correlation)[0] < -SYMMETRIC:
        raise ValueError(f"{name} is no covariance matrix: it must be symmetric and positive semidefinite.")
    return scipy.linalg.block_diag(*[array] * (count * size // len(array)))


def _match_variance_table(given: Any, name: str, sheet: Sheet, times: Floats | None) -> list[int] | None:
    """Return the index of each datum in a flattened table of variances: times × readings, or sensors × components."""
    labels = data_labels(given, name)
    if labels is None or sheet.columns is None:
        return None
    if times is None:
        return positions(labels, sheet.columns)
    return match_time_pairs(labels, times, sheet.columns)


def _joined(experiments: list[Experiment], noises: list[Floats | None]) -> Readings:
    sizes = [experiment.sheet.values[0].size for experiment in experiments]
    specimens, places = _specimens([experiment.sheet for experiment in experiments])
    values, kinds, columns = np.full((len(specimens), sum(sizes)), np.nan), np.zeros(0, dtype=int), []
    for number, (experiment, rows, size) in enumerate(zip(experiments, places, sizes, strict=True)):
        values[rows, len(kinds) : len(kinds) + size] = experiment.sheet.values.reshape(-1, size)
        kinds = np.append(kinds, kinds.max(initial=-1) + 1 + experiment.kinds)
        columns += _column_names(experiment, number if len(experiments) > 1 else None)
    given = [np.zeros(size) if noise is None else noise for noise, size in zip(noises, sizes, strict=True)]
    if any(noise.ndim == 2 for noise in given):
        noise = scipy.linalg.block_diag(*(noise if noise.ndim == 2 else np.diag(noise) for noise in given))
    else:
        noise = np.concatenate(given)
    return Readings(
        values=values,
        noise=noise,
        estimated=np.repeat([noise is None for noise in noises], sizes),
        experiments=np.repeat(np.arange(len(sizes)), sizes),
        kinds=kinds,
        one_unit=experiments[0].B is not None,
        specimens=specimens,
        columns=columns,
        omissions=tuple(
            f"table[{number}] {phrase}" if len(experiments) > 1 else phrase
            for number, experiment in enumerate(experiments)
            for phrase in experiment.sheet.omissions
        ),
    )


def _specimens(sheets: list[Sheet]) -> tuple[list[Hashable], list[list[int]]]:
    """Their names, and the place of each table's rows. Tables with names may each have other specimens."""
    labels = [sheet.rows for sheet in sheets if sheet.rows]
    if len(labels) == len(sheets) > 1 and not all(rows.default for rows in labels):
        names: dict[Hashable, Hashable] = {}
        for rows in labels:
            if len(set(rows.keys)) < len(rows.keys):
                raise ValueError(f"Tables are matched by their index, but a name is repeated in {rows.source}.")
            names |= {key: name for key, name in zip(rows.keys, rows.names, strict=True) if key not in names}
        place = {key: row for row, key in enumerate(names)}
        return list(names.values()), [[place[key] for key in rows.keys] for rows in labels]
    counts = [len(sheet.values) for sheet in sheets]
    if len(set(counts)) > 1:
        raise ValueError(
            f"The tables have {counts} rows. Give a row of NaN to a specimen that missed an experiment, or give "
            "data frames whose index names the specimens."
        )
    rows_in_order = list(range(counts[0]))
    return (labels[0].names if labels else list(rows_in_order)), [rows_in_order] * len(sheets)


def _kinds(given: Any, name: str, B: Any, times: Floats | None, sheet: Sheet) -> np.ndarray:
    """A number for each of a specimen's readings: by the user's word, B, the names, or else the component."""
    _, count, size = sheet.values.shape
    if given is not None:
        labels = np.ravel(align_vector(given, name, sheet.columns))
        if len(labels) != size:
            raise ValueError(f"{name} must have a label for each of the {size} readings, but has {len(labels)}.")
        return np.resize(_numbered(labels), count * size)
    if B is None and sheet.columns:
        stems = _numbered([re.sub(r"[\W\d_]", "", str(key)) for key in sheet.columns.keys])
        if PER_KIND * (stems.max() + 1) <= count * size:
            return np.resize(stems, count * size)
    shape = sheet.shape[times is not None :]
    components = np.arange(shape[-1] if len(shape) > 1 else 1)
    return np.resize(getattr(B, "kinds", components), count * size)


def _numbered(labels: Any) -> np.ndarray:
    return np.unique([str(label) for label in labels], return_inverse=True)[1]


def _column_names(experiment: Experiment, number: int | None) -> list[Hashable]:
    """A reading's label or number, after its experiment and time where there are several."""
    labels = experiment.sheet.columns or Labels(list(range(experiment.sheet.values.shape[2])), "")
    times = [None] if experiment.times is None else experiment.times.tolist()
    names = [tuple(p for p in (number, time, name) if p is not None) for time in times for name in labels.names]
    return [name if len(name) > 1 else name[0] for name in names]
