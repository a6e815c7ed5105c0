"""Where the method's steps end."""

from typing import Any, NamedTuple

from ..core.inputs import Floats
from .newton import Iteration
from .subspace import Subspace
from .whitened import Point


class Answer(NamedTuple):
    map_point: Point
    subspace: Subspace
    rank: int
    mud_point: Point
    linear: bool
    history: list[Iteration]
    failure: str | None
    """Why the optimizer stopped short, if it did."""
    estimate: Any = None
    """What the fit of a table adds."""
    dual: Floats | None = None
    """The subspace's directions as functionals, if the fit has them."""
