"""Choosing the adapter for a user's model."""

import sys
from typing import Any

from .core.parallel import Comm
from .core.protocols import Adapter
from .functions.adapter import FunctionAdapter
from .functions.model import FunctionModel
from .installation import explained, require_matching_launcher


def adapt(model: Any, factorize: bool | None = None, comm: Comm = None) -> Adapter:
    """FEniCS is loaded only for a model that needs it, whose maker has loaded it already."""
    if isinstance(model, FunctionModel):
        require_matching_launcher(start_mpi=True)
        return FunctionAdapter(model, comm)
    if sys.modules.get("dolfin") is None:
        raise ValueError(f"model must be a mud.FunctionModel or a hIPPYlib model, not a {type(model).__name__}.")
    with explained("solve"):
        from .fenics.adapter import HippylibAdapter
    require_matching_launcher()
    return HippylibAdapter(model, factorize, comm)
