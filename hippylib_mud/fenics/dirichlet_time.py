"""Refusing time-dependent Dirichlet values that a forward solve does not advance.

hIPPYlib's time-dependent problems assign `bc.function_arg.t` at each step. dolfin's `DirichletBC` has no such
attribute, and hIPPYlib suppresses the AttributeError, so the boundary values stay at their initial time.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import dolfin as dl
from dolfin.jit.jit import compile_class

from ..core.parallel import Comm
from .experiments import Experiments
from .stock import TIME_DEPENDENT, Model, as_conditions

# `DirichletBC.value()` returns a compiled Expression as a GenericFunction, which has no access to its parameters, and
# the Python object may no longer exist. This Expression forwards the parameters' accessors to such a function.
_PROXY_SOURCE = """
#include <dolfin/function/Expression.h>

struct Proxy : dolfin::Expression
{
  std::shared_ptr<dolfin::Expression> target;

  void set_generic_function(std::string, std::shared_ptr<dolfin::GenericFunction> function) override
  { target = std::dynamic_pointer_cast<dolfin::Expression>(function); }
  double get_property(std::string name) const override { return target->get_property(name); }
  void set_property(std::string name, double value) override { target->set_property(name, value); }
};

extern "C" __attribute__((visibility("default"))) dolfin::Expression* create_SIGNATURE() { return new Proxy; }
"""


class _ExpressionTime:
    """The parameter `t` of a compiled Expression, as an attribute. It is None if there is no such number."""

    def __init__(self, function: Any, comm: Comm) -> None:
        """Collective on `comm`. `dl.compile_cpp_code` would be collective on COMM_WORLD."""
        definition = {
            "name": "expression",
            "statements": _PROXY_SOURCE,  # the key in dolfin's cache
            "properties": {"target": SimpleNamespace(_cpp_object=function)},
            "jit_generate": lambda _data, _name, signature, _: ("", _PROXY_SOURCE.replace("SIGNATURE", signature), []),
        }
        self._expression = compile_class(definition, mpi_comm=comm)

    @property
    def t(self) -> float | None:
        try:
            return self._expression.get_property("t")
        except RuntimeError:
            return None

    @t.setter
    def t(self, value: float) -> None:
        self._expression.set_property("t", value)


@contextmanager
def require_advancing_dirichlet_values(model: Model) -> Iterator[None]:
    """Raise a ValueError if the body, a forward solve, never assigns the `t` of a Dirichlet value. Collective.

    Each `t` is first moved by one unit in the last place, so that any assignment shows, whoever makes it.
    """
    parameters = _find_time_parameters(getattr(model, "problem", None), "problem")
    watched = [(path, owner, owner.t, math.nextafter(owner.t, math.inf)) for path, owner in parameters]
    for _, owner, _, sentinel in watched:
        owner.t = sentinel
    try:
        yield
    finally:
        frozen = [(path, owner, initial) for path, owner, initial, sentinel in watched if owner.t == sentinel]
        for _, owner, initial in frozen:
            owner.t = initial
    if frozen:
        path, _, initial = frozen[0]
        raise ValueError(
            f"The Dirichlet value of {path} has a parameter t, which stays at {initial:g} in every time step: hIPPYlib "
            "advances it through `bc.function_arg`, which dolfin does not set. After `bc = dl.DirichletBC(V, "
            "expression, ...)`, set `bc.function_arg = expression`. If t is not the time, rename it."
        )


def _find_time_parameters(problem: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield the path of each condition with no `function_arg` whose value has a number `t`, and that number's owner."""
    if isinstance(problem, Experiments):
        for index, part in enumerate(problem.problems):
            yield from _find_time_parameters(part, f"{path}.problems[{index}]")
    elif isinstance(problem, TIME_DEPENDENT):
        for index, condition in enumerate(as_conditions(problem.fwd_bc)):
            if hasattr(condition, "function_arg"):
                continue
            value = condition.value()
            if type(value) is dl.cpp.function.GenericFunction:
                value = _ExpressionTime(value, problem.mesh.mpi_comm())
            owner = getattr(value, "user_expression", value)
            if isinstance(getattr(owner, "t", None), int | float):
                yield f"{path}.fwd_bc[{index}]", owner
