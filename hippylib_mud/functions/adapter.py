"""A `FunctionModel`, as the method sees it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from ..algorithms.confirmation import SAME_DATA
from ..core.inputs import Floats
from ..core.parallel import Comm, world
from ..core.protocols import Adapter, Forward, State
from .coordinates import ArrayLayout, RootCoordinates
from .forwards import SAME_ON_ALL, DifferenceForward, JacobianForward
from .model import FunctionModel


class FunctionAdapter(Adapter):
    """All the job's ranks share the work, unless `everyone` names others."""

    model: FunctionModel

    def __init__(self, model: FunctionModel, everyone: Comm = None) -> None:
        self.model, self.methods = model, {}
        self.layout = ArrayLayout(
            len(model.initial_mean), world() if everyone is None else everyone, model.parameter_labels
        )
        self._space = RootCoordinates(self.layout, model.initial_mean, model.root, model.parameter_names)
        self.unit = "calls and products" if model.jacobian else "calls"
        if model.jacobian is None:
            self.remarks = {"Jacobian": f"by finite differences, each at least {self._space.rows} calls"}
        if self.layout.groups.count > 1:
            self._require_same_inputs()

    @property
    def space(self) -> RootCoordinates:
        return self._space

    def unknowns(self) -> tuple[Floats, str]:
        return np.c_[np.arange(self.layout.size), np.zeros(self.layout.size)], "a function's parameter"

    def opened(self) -> AbstractContextManager[None]:
        return nullcontext()

    def routes(self, at: Floats) -> Iterator[tuple[Forward, State]]:
        forward = (JacobianForward if self.model.jacobian else DifferenceForward)(self.model, self.space)
        state = forward.evaluate(at)
        forward.require_same_function(state, SAME_DATA)
        forward.gradient(state)  # a Jacobian that fails here is the start's fault, like a function that does
        yield forward, state

    def own_routes(self, at: Floats) -> Iterator[tuple[Forward, State]]:
        if self.model.jacobian is None:
            raise ValueError("This FunctionModel has no jacobian to check.")
        return self.routes(at)

    def _require_same_inputs(self) -> None:
        data, generator = self.model.data, np.random.default_rng(0)
        for name, values in {
            "initial_mean": self.space.mean,
            "initial_covariance": self.space.sample(1, generator),
            "observed": np.c_[data.observed, data.color(generator.standard_normal((data.size, 1)))],
            "jacobian": np.array([self.model.jacobian is None], dtype=float),
        }.items():
            self.layout.groups.require_same(values, f"{name} differs between ranks. {SAME_ON_ALL}")
