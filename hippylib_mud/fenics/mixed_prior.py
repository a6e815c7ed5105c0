"""A stock prior from what an engineer knows of each part of the parameter: its mean, spread and correlation length."""

from collections.abc import Callable
from typing import Any

import dolfin as dl
import hippylib as hp
import numpy as np

from ..core.blocks import chunks
from ..core.inputs import Floats, as_floats
from ..core.parallel import Comm, require_same, together
from .box import Box
from .dofs import CONTINUOUS, components
from .forms import Form
from .matrices import petsc
from .priors import PriorCoordinates, coordinates_for
from .vectors import DolfinLayout, Vector, entries

# β / √(γδ) by the mesh's dimension: what keeps the variance most even between the interior, the sides and the corners.
ROBIN = {1: 0.45, 2: 0.6, 3: 0.85}
PROBES = 64  # the variance differs by about a tenth over a field, so their mean gives the sd within 1%


def mixed_prior(M: dl.FunctionSpace, mean: Any = 0, std: Any = 1, length: Any = None) -> hp.SqrtPrecisionPDE_Prior:
    """Independent Gaussians for the components of M: a Matérn field if Lagrange, and a number if "R". Collective.

    Each argument has one entry for each scalar component, or is one value for all.

    Args:
        mean: Numbers, Expressions or Functions; or one Expression, Function or vector for the whole of M.
        std: The pointwise standard deviation. It is measured on this mesh, so its mean square over the domain is right
            whatever the domain's size.
        length: The distance at which a field's correlation has fallen to about 0.14. None for a scalar.
    """
    if not isinstance(M, dl.FunctionSpace) or len(M.component()):
        raise ValueError(f"M must be the parameter's whole function space, not a {type(M).__name__} or a subspace.")
    comm, parts = M.mesh().mpi_comm(), components(M)
    with together(comm):
        fields = _are_fields(M, parts)
        deviations = np.array([_positive(value, name) for name, value in _each(std, "std", len(parts))])
        lengths = _lengths(length, fields)
    require_same(comm, np.log(np.append(deviations, lengths[fields])), "std and length")
    layout = DolfinLayout(dl.Function(M).vector())
    centre = _mean(M, parts, mean, layout)

    with layout.working():
        unscaled = coordinates_for(_stock_prior(M, _operator(M, lengths, np.ones(len(parts)))), layout)
        found = np.sqrt([_mean_variance(unscaled, part) for part in parts])
        # An iteration's one tolerance cannot serve components in units that are far apart.
        solver_type = "lu" if len(parts) > 1 and unscaled.factorized else "krylov"
        return _stock_prior(M, _operator(M, lengths, found / deviations), mean=centre, solver_type=solver_type)


def _are_fields(M: dl.FunctionSpace, parts: list[dl.FunctionSpace]) -> np.ndarray:
    families = [part.ufl_element().family() for part in parts]
    for number, family in enumerate(families):
        if family not in (*CONTINUOUS, "Real"):
            raise ValueError(f'Component {number} of M has {family} elements. Use continuous Lagrange ones, or "R".')
    shape = M.ufl_element().value_shape()
    if shape != ((len(parts),) if len(parts) > 1 else ()):
        raise ValueError(
            f"hIPPYlib's prior takes no values of shape {shape}. Use a scalar space, or a vector of two or more."
        )
    return np.array(families) != "Real"


def _each(values: Any, name: str, count: int) -> list[tuple[str, Any]]:
    """Each component's entry, with its name for messages."""
    if not _is_list(values):
        return [(name, values)] * count
    if len(values) != count:
        raise ValueError(f"{name} must have an entry for each of M's {count} components, but has {len(values)}.")
    return [(f"{name}[{number}]", value) for number, value in enumerate(values)]


def _is_list(values: Any) -> bool:
    return isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0


def _number(value: Any, name: str) -> float:
    array = as_floats(value.values() if isinstance(value, dl.Constant) else value, name)
    if array.size != 1:
        raise ValueError(f"{name} must be one number, but has shape {array.shape}.")
    return array.item()


def _positive(value: Any, name: str) -> float:
    if value is None or not _number(value, name) > 0:
        raise ValueError(f"{name} must be a positive number, not {value}.")
    return _number(value, name)


def _lengths(length: Any, fields: np.ndarray) -> Floats:
    """NaN for the scalars."""
    lengths = np.full(len(fields), np.nan)
    for number, (name, value) in enumerate(_each(length, "length", len(fields))):
        if fields[number]:
            lengths[number] = _positive(value, f"Component {number} is a field, so {name}")
        elif _is_list(length) and value is not None and value == value:  # a frame holds None as NaN
            raise ValueError(f"Component {number} is a scalar, so {name} must be None, not {value}.")
    return lengths


def _mean(M: dl.FunctionSpace, parts: list[dl.FunctionSpace], mean: Any, layout: DolfinLayout) -> Vector:
    if isinstance(mean, dl.cpp.la.GenericVector):
        with together(layout.comm):
            column = layout.read(mean, "mean")
        return layout.vector(column)
    if getattr(mean, "ufl_shape", None) == M.ufl_element().value_shape() and _has_values(mean):
        return dl.interpolate(mean, M).vector()
    with together(layout.comm):
        means = [
            value if _has_values(value) and not value.ufl_shape and _is_field(part) else _number(value, name)
            for part, (name, value) in zip(parts, _each(mean, "mean", len(parts)), strict=True)
        ]
    centre = np.zeros(layout.rows)
    for part, value in zip(parts, means, strict=True):
        if isinstance(value, float):
            require_same(layout.comm, np.array([value]), "mean")
            centre[_own_rows(part, layout)] = value
        else:
            alone, rows = part.collapse(collapsed_dofs=True) if len(parts) > 1 else (part, range(layout.rows))
            values = entries(dl.interpolate(value, alone).vector())
            centre[[rows[row] for row in range(len(values))]] = values
    return layout.vector(centre)


def _has_values(value: Any) -> bool:
    """Whether dolfin can interpolate it."""
    return hasattr(value, "cpp_object")


def _is_field(part: dl.FunctionSpace) -> bool:
    return part.ufl_element().family() != "Real"


def _own_rows(part: dl.FunctionSpace, layout: DolfinLayout) -> np.ndarray:
    return np.array(part.dofmap().dofs(), dtype=int) - layout.start


def _operator(M: dl.FunctionSpace, lengths: Floats, deltas: Floats) -> Callable[[Any, Any], Form]:
    """The form of A: γK + δM + β·(boundary mass) for each field, and δM for each scalar."""
    dimension = M.mesh().topology().dim()
    reaches = lengths / np.sqrt(8 * (2 - dimension / 2))  # √(γ/δ), by the Matérn convention for smoothness 2 − d/2

    def form(trial: Any, test: Any) -> Form:
        pairs = [(trial[i], test[i]) for i in range(len(deltas))] if trial.ufl_shape else [(trial, test)]
        terms = []
        for (u, v), reach, delta in zip(pairs, reaches, deltas, strict=True):
            terms.append(dl.Constant(delta) * u * v * dl.dx)
            if not np.isnan(reach):
                terms.append(dl.Constant(delta * reach**2) * dl.dot(dl.grad(u), dl.grad(v)) * dl.dx)
                terms.append(dl.Constant(delta * reach * ROBIN[dimension]) * u * v * dl.ds)
        return sum(terms)

    return form


class _Flat(dl.FunctionSpace):
    """hIPPYlib takes the number of subspaces for that of components, which is wrong for a vector with a scalar."""

    def num_sub_spaces(self) -> int:
        return self.ufl_element().value_size()


def _stock_prior(M: dl.FunctionSpace, form: Callable[[Any, Any], Form], **settings: Any) -> hp.SqrtPrecisionPDE_Prior:
    prior = hp.SqrtPrecisionPDE_Prior(_Flat(M._cpp_object), form, **settings)
    prior.Vh = M
    return prior


def _mean_variance(space: PriorCoordinates, part: dl.FunctionSpace) -> float:
    """One component's variance, averaged over the domain by its exact values at a few unknowns."""
    layout, M = space.layout, space.prior.Vh
    rows = _own_rows(part, layout)
    positions = M.tabulate_dof_coordinates().reshape(-1, M.mesh().geometry().dim())[rows]
    volumes = petsc(space.prior.M).getDiagonal().array_r[rows]
    probes, weights = _probes(layout.comm, rows + layout.start, positions, volumes)
    own = np.arange(layout.start, layout.start + layout.rows)[:, None]
    units = (np.asfortranarray(own == probes[some], dtype=float) for some in chunks(len(probes)))
    variances = np.concatenate([space.squared_norms(space.from_dual(block)) for block in units])
    return float(np.average(variances, weights=weights))


def _probes(comm: Comm, unknowns: np.ndarray, positions: Floats, volumes: Floats) -> tuple[np.ndarray, Floats]:
    """A priority sample of the unknowns by their volumes, with the weights that make its mean unbiased.

    Its random numbers come from the positions, so that every partition of the mesh has the same prior.
    """
    box = Box.around(comm, positions)
    phases = (positions - box.low) / (box.extent or 1) @ np.sqrt([2, 3, 5])[: positions.shape[1]]
    priorities = volumes / (1 - 1e4 * np.sin(1 + phases) % 1)
    best = np.argsort(-priorities)[: PROBES + 1]
    table = np.vstack(comm.allgather(np.column_stack([priorities, volumes, unknowns])[best]))
    table = table[np.argsort(-table[:, 0])]
    threshold = table[PROBES, 0] if len(table) > PROBES else 0
    return table[:PROBES, 2].astype(int), np.maximum(table[:PROBES, 1], threshold)
