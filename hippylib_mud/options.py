"""The options of `solve`, checked before any long work."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

from .algorithms.newton import Callback
from .core.inputs import as_count
from .core.spectrum import as_rank

# Each method's default tolerances, for Newton's steps and for the subspace.
METHODS = {"auto": (2e-6, 1e-4), "double-pass": (1e-4, 3e-2)}


@dataclass(frozen=True)
class Options:
    method: str
    rank: object
    """As given: only the model can tell whether it is too high."""
    seed: int
    tolerance: float
    is_tolerance_given: bool
    """A population's fit has defaults of its own."""
    subspace_tolerance: float
    max_iterations: int
    callback: Callback | None
    check: bool
    factorize: bool | None


def read_options(
    method: object,
    rank: object,
    seed: object,
    tolerance: object,
    subspace_tolerance: object,
    max_iterations: object,
    callback: Callable | None,
    check: bool,
    factorize: bool | None,
) -> Options:
    name = str(method).lower().replace("_", "-")
    if name not in METHODS:
        raise ValueError(f'method must be "auto" or "double-pass", not {method!r}.')
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be a function of (iteration, parameter), not {callback!r}.")
    return Options(
        method=name,
        rank=as_rank(rank),
        seed=as_count(seed, "seed", minimum=0),
        tolerance=_as_tolerance(tolerance, "tolerance", METHODS[name][0]),
        is_tolerance_given=tolerance is not None,
        subspace_tolerance=_as_tolerance(subspace_tolerance, "subspace_tolerance", METHODS[name][1]),
        max_iterations=as_count(max_iterations, "max_iterations"),
        callback=callback,
        check=check,
        factorize=factorize,
    )


def _as_tolerance(value: object, name: str, default: float) -> float:
    if value is None:
        return default
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a number between 0 and 1, not {value!r}.")
    return float(value)
