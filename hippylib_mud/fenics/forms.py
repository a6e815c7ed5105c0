"""What a residual's form shows before it is differentiated."""

from collections.abc import Callable
from typing import Any

import dolfin as dl
import hippylib as hp
import ufl

type Form = Any  # ufl.Form

# Operators that are linear in all their operands at once, and those that are so in each one separately.
_LINEAR = {
    "Sum", "IndexSum", "Indexed", "ComponentTensor", "ListTensor", "Variable", "Grad", "PositiveRestricted",
    "NegativeRestricted", "CellAvg", "FacetAvg", "Conj", "Real",
}  # fmt: skip
_NONLINEAR = 2
# These assemble up to a third faster than dolfin's own flags, and change neither rounding nor the instruction set.
_STOCK_FLAGS, _FAST_FLAGS = "-O2", "-O3 -fno-math-errno"
MANY_CELLS = 3000  # fewer do not repay the longer compilation


class _Watched(dl.Function):
    """A function that notes whether its values are read. A form can hold it without that."""

    was_read = False

    def __init__(self, space: dl.FunctionSpace) -> None:
        super().__init__(space)
        self._space, self.was_read = space, False

    @property
    def _cpp_object(self) -> Any:  # dolfin's only way to the values
        self.was_read = True
        return self._values

    @_cpp_object.setter
    def _cpp_object(self, values: Any) -> None:
        self._values = values

    def function_space(self) -> dl.FunctionSpace:
        return self._space


def is_affine(form: Form, *variables: dl.Function) -> bool:
    """Whether the form is a polynomial of degree one in all the variables together.

    A constant derivative does not show that: differentiation loses a variable that only switches a branch.
    """
    degrees: dict[Any, int] = {}
    integrands = list(map(_expanded, form.integrals()))
    for integrand in integrands:
        for node in ufl.corealg.traversal.unique_post_traversal(integrand):
            degrees[node] = _degree(node, [degrees[operand] for operand in node.ufl_operands], variables)
    return all(degrees[integrand] < _NONLINEAR for integrand in integrands)


def _degree(node: Any, operands: list[int], variables: tuple[dl.Function, ...]) -> int:
    kind = type(node).__name__
    if not any(operands):
        return int(any(node is variable for variable in variables))
    if kind == "Product":
        return min(sum(operands), _NONLINEAR)
    if kind in _LINEAR or (kind == "Division" and not operands[1]) or (kind == "Conditional" and not operands[0]):
        return max(operands)
    return _NONLINEAR


def holds_at_rest(form: Form, variable: dl.Function, state: dl.Function) -> bool:
    """Whether the variable may still matter to the form where the state is zero."""
    vanishes: dict[Any, bool] = {}
    holds: dict[Any, bool] = {}
    integrands = list(map(_expanded, form.integrals()))
    for integrand in integrands:
        for node in ufl.corealg.traversal.unique_post_traversal(integrand):
            vanishes[node] = node is state or _vanishes(node, [vanishes[operand] for operand in node.ufl_operands])
            holds[node] = not vanishes[node] and (node is variable or any(map(holds.get, node.ufl_operands)))
    return any(map(holds.get, integrands))


def _vanishes(node: Any, operands: list[bool]) -> bool:
    kind = type(node).__name__
    if kind in _LINEAR:  # indices and labels are no values
        return all(zero for zero, part in zip(operands, node.ufl_operands, strict=True) if not _is_name(part))
    return kind == "Zero" or (kind == "Product" and any(operands)) or (kind == "Division" and operands[0])


def _is_name(node: Any) -> bool:
    return isinstance(node, ufl.classes.MultiIndex | ufl.classes.Label)


def compiled(form: Form) -> dl.Form:
    """For a form that is assembled many times. Flags that the user has chosen stay."""
    mesh = form.ufl_domain().ufl_cargo()
    large = mesh.num_entities_global(mesh.topology().dim()) >= MANY_CELLS
    fast = large and dl.parameters["form_compiler"]["cpp_optimize_flags"] == _STOCK_FLAGS
    return dl.Form(form, form_compiler_parameters={"cpp_optimize_flags": _FAST_FLAGS} if fast else None)


def markers(form: Form) -> list[Any]:
    """The mesh functions that say where its integrals are. A form's signature leaves them out."""
    return [integral.subdomain_data() for integral in form.integrals() if integral.subdomain_id() != "everywhere"]


def with_fixed_quadrature(form: Form) -> Form:
    """The same form, whose derivatives are now those of the sum that is really computed.

    The compiler would give each derivative a finer rule of its own. With exp(m) on a coarse mesh that makes
    the gradient wrong by percents, and the optimizer stalls.
    """
    if dl.parameters["form_compiler"]["quadrature_degree"] not in (None, -1):
        return form
    fixed = [integral for integral in form.integrals() if integral.metadata().get("quadrature_degree") is not None]
    free = [integral for integral in form.integrals() if integral.metadata().get("quadrature_degree") is None]
    degrees = [ufl.algorithms.estimate_total_polynomial_degree(_expanded(integral)) for integral in free]
    for integral in free:  # the compiler gives one rule to all that it adds up
        degree = max(degree for other, degree in zip(free, degrees, strict=True) if _covers(other, integral))
        fixed.append(integral.reconstruct(metadata=integral.metadata() | {"quadrature_degree": degree}))
    return ufl.Form(fixed)


def differentiable(handler: Callable[..., Form]) -> Callable[..., Form]:
    """A `varf_handler` with fixed quadrature, except where hIPPYlib splits the form for a linear solve."""

    def residual(u: Any, *arguments: Any) -> Form:
        form = handler(u, *arguments)
        return form if isinstance(u, ufl.Argument) else with_fixed_quadrature(form)

    return residual


def _expanded(integral: Any) -> Any:
    return ufl.algorithms.expand_derivatives(integral.integrand())


def _covers(one: Any, other: Any) -> bool:
    return one.integral_type() == other.integral_type() and one.subdomain_id() in ("everywhere", other.subdomain_id())


class Residual:
    """The form F(u, m) of a `PDEVariationalProblem`, on functions of our own."""

    def __init__(self, problem: hp.PDEVariationalProblem) -> None:
        self.u, self.m = _Watched(problem.Vh[hp.STATE]), _Watched(problem.Vh[hp.PARAMETER])
        self.form = problem.varf_handler(self.u, self.m, dl.TestFunction(problem.Vh[hp.ADJOINT]))
        self.computes = self.u.was_read or self.m.was_read
        """Whether the handler used their values, so that its form holds at those values only."""
        if self.m not in self.form.coefficients():
            raise ValueError(
                "The PDE's form does not hold the parameter that `varf_handler` is given, so it has no derivative."
            )
        conditions = [node.ufl_operands[0] for node in ufl.algorithms.extract_type(self.form, ufl.classes.Conditional)]
        self.switches_on_state = any(self.u in ufl.algorithms.extract_coefficients(c) for c in conditions)
