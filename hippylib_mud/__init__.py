"""Data-consistent inversion for FEniCS and hIPPYlib.

Names load on first use, so the array layer works where FEniCS is not installed.
"""

import lazy_loader

from . import installation

# __init__.pyi lists the public names, for type checkers and for this loader.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with installation.explained(name):
        value = _load(name)
    installation.require_matching_launcher()
    return value
