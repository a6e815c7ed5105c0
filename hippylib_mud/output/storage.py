"""What a stored result holds. docs/results.md gives the layout.

Rank 0 writes what each rank sends it in turn, and every rank reads in slabs, so none holds a whole field.
"""

import dataclasses
import json
from collections import ChainMap
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.spatial

from ..algorithms.newton import Iteration
from ..core.inputs import Floats
from ..core.parallel import Comm, everywhere, largest, together
from ..core.protocols import Adapter, Coordinates
from ..core.spectrum import Predictability
from ..population.estimate import PopulationEstimate
from .figures import FilePath
from .findings import Findings
from .funnel import through_root
from .hdf5 import reading, write_sealed
from .integrity import DamageError
from .migrations import migrate_population

if TYPE_CHECKING:
    import h5py

FORMAT = "hippylib-mud result"
VERSION = 4
SLAB = 16_384  # rows
SAME_PLACE = 1e-11  # of the mesh's extent: round-off in the unknowns' positions
SAME_PRIOR = 1e-7  # above the error of a prior's iterative solver
TYPICAL = 8  # draws, of which the largest is seldom far below a standard deviation
_OTHER_CELLS = " A mesh with other cells on the same vertices does that too."
# Version 1 has no checksum on its text. `format` and `element` are compared with known values too.
_METHODS_OF_VERSION_1 = ("auto", "double-pass")
_SCALARS = {
    "method": str,
    "rank": int,
    "mud_misfit": float,
    "map_misfit": float,
    "linear": bool,
    "converged": bool,
    "nonlinearity": float,
    "pde_solves": int,
    "seconds": float,
    "route": int,
    "reproduced": float,
    "nonlinearity_samples": int,
}
# What version 1 did not store.
_SINCE_VERSION_2 = {"route": 0, "reproduced": np.nan, "nonlinearity_samples": 2}
_HISTORY = np.dtype([(f.name, {str: "S8", float: "f8", int: "i8"}[f.type]) for f in dataclasses.fields(Iteration)])  # type: ignore[index]


def write_result(path: FilePath, result: Findings) -> None:
    space, groups = result.space, result.space.layout.groups
    keys, element = result.adapter.unknowns()
    fields = {
        "unknowns": keys,
        "initial_mean": space.mean[:, 0],
        "prior_probe": _prior_probe(space, keys)[:, 0],
        "mud_point": result.updated.centre[:, 0],
        "map_point": result.posterior.centre[:, 0],
        "directions": result.posterior.primal_directions,
    }
    history = np.array([dataclasses.astuple(step) for step in result.history], _HISTORY)
    tables = {"history": history, "spectrum": result.spectrum} | {f"data/{k}": v for k, v in result.data.items()}
    if not space.invertible:
        tables["coordinates"] = result.directions
    if result.dual is not None:
        tables["functionals"] = result.dual
    shapes = {name: ((space.layout.size, *values.shape[1:]), "f8") for name, values in fields.items()}

    def describe(file: h5py.File) -> None:
        file.attrs.update({name: getattr(result, name) for name in _SCALARS})
        file.attrs["factorize"] = -1 if result.factorize is None else int(result.factorize)
        file.attrs.update(format=FORMAT, version=VERSION, element=element)
        file.create_group("predictability").attrs.update(dataclasses.asdict(result.predictability))
        file.create_group("data")
        file.update(tables)
        if result.estimate:
            _write_estimate(file.create_group("population"), result.estimate)

    with together(groups.everyone):
        if groups.index == 0:
            through_root(
                groups.own, fields.items(), SLAB, lambda slabs: write_sealed(Path(path), describe, shapes, slabs)
            )


def read_result(path: FilePath, adapt: Callable[[bool | None], Adapter]) -> dict[str, Any]:
    """The fields of `Findings`. `adapt(factorize)` gives the user's model."""
    adapter = adapt(None)
    layout, (keys, element) = adapter.layout, adapter.unknowns()
    extent = _extent(layout.comm, keys)
    with together(layout.groups.everyone), reading(Path(path), "a stored result") as file:
        _require_known_format(path, file.attrs)
        stored = (file.attrs["element"], *file["unknowns"].shape)
        if stored != (element, layout.size, keys.shape[1]):
            raise ValueError(
                f"{path} is for another mesh or function space: it has {stored[1]} unknowns of {stored[0]}, "
                f"and the model has {layout.size} of {element}."
            )
        fields = _read_own_rows(path, file, keys, extent)
        coordinates = file["coordinates"][()] if "coordinates" in file else None
        attributes = ChainMap(file.attrs, _SINCE_VERSION_2)
        values = {name: kind(attributes[name]) for name, kind in _SCALARS.items()}
        values |= {
            "factorize": {-1: None, 0: False, 1: True}[file.attrs["factorize"]],
            "spectrum": file["spectrum"][()],
            "data": {name: file["data"][name][()] for name in file["data"]},
            "predictability": Predictability(**{k: v.item() for k, v in file["predictability"].attrs.items()}),
            "history": [Iteration(stage.decode(), *rest) for stage, *rest in file["history"][()].tolist()],
            "estimate": _read_estimate(file["population"], file.attrs["version"]) if "population" in file else None,
            "dual": file["functionals"][()] if "functionals" in file else None,
        }

    with layout.working():
        adapter = adapt(values["factorize"])
        space = adapter.space
        _require_same_prior(path, space, keys, fields)
        values["directions"] = _coordinates(space, fields["directions"], coordinates)
    return values | {"adapter": adapter} | {name: layout.vector(fields[name]) for name in ("mud_point", "map_point")}


def _require_same_prior(path: FilePath, space: Coordinates, keys: Floats, fields: dict[str, Floats]) -> None:
    mean, probe = space.mean, _prior_probe(space, keys)
    sizes: list[Any] = [largest(space.comm, mean), largest(space.comm, probe)]
    if space.mixed_units:  # each unknown is then measured by its own typical values
        generator = np.random.default_rng(0)
        draws = space.sample(TYPICAL, generator)
        probes = space.to_primal(space.from_dual(space.layout.random(TYPICAL, generator)))
        sizes = [np.abs(np.hstack(blocks)).max(axis=1) for blocks in ([mean, draws], [probe, probes])]
    for name, change, size, hint in [
        ("mean", mean[:, 0] - fields["initial_mean"], sizes[0], ""),
        ("covariance", probe[:, 0] - fields["prior_probe"], sizes[1], "" if space.mixed_units else _OTHER_CELLS),
    ]:
        if not everywhere(space.comm, (abs(change) <= SAME_PRIOR * size).all()):
            raise ValueError(f"{path} is for another prior: its {name} differs from the model's.{hint}")


def _coordinates(space: Coordinates, primal: Floats, stored: Floats | None) -> Floats:
    """The stored ones, unless they are for another square root of the same covariance."""
    if stored is None or len(stored) != space.rows:
        return space.from_primal(primal)
    same = largest(space.comm, space.to_primal(stored) - primal) <= SAME_PRIOR * largest(space.comm, primal)
    return np.asfortranarray(stored) if same else space.from_primal(primal)


def _write_estimate(group: h5py.Group, estimate: PopulationEstimate) -> None:
    """Lists of text are JSON in bytes, since HDF5's own strings cannot hold every character."""
    for name, value in vars(estimate).items():
        group[name] = np.bytes_(json.dumps(value)) if isinstance(value, list) else value


def _read_estimate(group: h5py.Group, version: int) -> PopulationEstimate:
    values = {name: group[name][()] for name in group}
    values |= {name: value.item() for name, value in values.items() if not value.ndim}
    values |= {name: json.loads(value) for name, value in values.items() if isinstance(value, bytes)}
    values = migrate_population(values, version)
    return PopulationEstimate(**{field.name: values[field.name] for field in dataclasses.fields(PopulationEstimate)})


def _require_known_format(path: FilePath, attributes: Any) -> None:
    if attributes.get("format") != FORMAT:
        raise DamageError(f"it is an HDF5 file, but has no readable attribute format = {FORMAT!r}.")
    if attributes["version"] > VERSION:
        raise ValueError(
            f"{path} has format version {attributes['version']}, newer than the {VERSION} that this "
            "hippylib-mud reads. Upgrade hippylib-mud."
        )
    if attributes["version"] == 1 and attributes["method"] not in _METHODS_OF_VERSION_1:
        raise DamageError(f"it names the unknown method {attributes['method']!r}.")


def _read_own_rows(path: FilePath, file: Any, keys: Floats, extent: float) -> dict[str, Floats]:
    """The stored fields at this rank's unknowns, which are found by their positions."""
    scale = np.append(np.full(keys.shape[1] - 1, extent), 1)
    tree, matches = scipy.spatial.KDTree(keys / scale), np.zeros(len(keys), dtype=int)
    names = ("initial_mean", "prior_probe", "mud_point", "map_point", "directions")
    fields = {name: np.empty((len(keys), *file[name].shape[1:]), order="F") for name in names}
    for start in range(0, len(file["unknowns"]), SLAB):
        distances, rows = tree.query(file["unknowns"][start : start + SLAB] / scale, distance_upper_bound=SAME_PLACE)
        mine = np.isfinite(distances)
        np.add.at(matches, rows[mine], 1)
        if mine.any():
            for name, values in fields.items():
                values[rows[mine]] = file[name][start : start + SLAB][mine]
    if (matches != 1).any():
        raise ValueError(f"{path} is for another mesh: its unknowns lie at other places than the model's.")
    return fields


def _extent(comm: Comm, keys: Floats) -> float:
    return largest(comm, keys[:, :-1]) or 1.0


def _prior_probe(space: Coordinates, keys: Floats) -> Floats:
    """The initial covariance times a fixed function of position: a fingerprint of the prior and the cells."""
    phase = keys[:, :-1] / _extent(space.comm, keys) @ [7.0, 11.0, 13.0][: keys.shape[1] - 1] + keys[:, -1]
    return space.to_primal(space.from_dual(np.cos(phase)[:, None]))
