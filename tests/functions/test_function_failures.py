"""A simulator that fails permanently ends the call with its own error, on every rank."""

import numpy as np
import pytest
import scipy.stats
import smooth

import hippylib_mud as mud
from hippylib_mud.core.parallel import world

COMM = world()
pytestmark = pytest.mark.parallel

MAX_FAILED_CALLS = 50
TIMES = np.linspace(0.2, 2, 6)


class FailingFunction:
    """Raise an OSError after `call_limit` calls."""

    def __init__(self, function, call_limit=np.inf):
        self.function, self.call_limit, self.call_count = function, call_limit, 0

    def __call__(self, parameter):
        self.call_count += 1
        if self.call_count > self.call_limit + MAX_FAILED_CALLS:
            raise KeyboardInterrupt("The failure is being retried without bound.")
        if self.call_count > self.call_limit:
            raise OSError("licence lost")
        return self.function(parameter)


def compute_decay(parameter):
    return np.exp(parameter[0] - np.exp(parameter[1]) * TIMES)


def prepare_gaussian_solve(function):
    return lambda: mud.solve(smooth.model(function=function, jacobian=None))


def prepare_population_solve(function):
    generator = np.random.default_rng(0)
    table = np.array([compute_decay(m) for m in generator.normal(0, 0.1, (12, 2))]) + generator.normal(0, 0.01, (12, 6))
    return lambda: mud.solve(mud.FunctionModel(function, [0, 0], 1.0, mud.Population(table)))


def prepare_sampling(function):
    result = mud.solve(smooth.model(function=function, jacobian=None))
    return lambda: result.sample_consistent(4, seed=0)


def prepare_sensor_selection(function):
    return lambda: mud.choose_sensors(smooth.model(function=function, jacobian=None), 2)


@pytest.mark.parametrize("failing_ranks", sorted({(0,), (COMM.size - 1,), tuple(range(COMM.size))}))
@pytest.mark.parametrize(
    ("prepare_task", "function"),
    [
        (prepare_gaussian_solve, smooth.function),
        (prepare_population_solve, compute_decay),
        (prepare_sampling, smooth.function),
        (prepare_sensor_selection, smooth.function),
    ],
)
def test_permanent_failure_raises_the_simulator_error(prepare_task, function, failing_ranks):
    simulator = FailingFunction(function)
    run_task = prepare_task(simulator)
    simulator.call_count = 0
    run_task()
    # The ranks' shares of the work depend on timing, so with several ranks only the earlier calls are certain.
    last_call = min(COMM.allgather(simulator.call_count)) // COMM.size**2 - 1
    for call_limit in sorted({*range(6), *np.linspace(0, last_call, 12, dtype=int)}):
        simulator.call_count, simulator.call_limit = 0, call_limit if COMM.rank in failing_ranks else np.inf
        with pytest.raises((RuntimeError, ValueError), match="OSError: licence lost") as raised:
            run_task()
        assert type(raised.value) is (RuntimeError if call_limit else ValueError)
        if call_limit and failing_ranks == (COMM.rank,):
            assert isinstance(raised.value.__cause__, OSError)


@pytest.mark.parametrize("call_limit", [1, 2, 4])
def test_permanent_failure_of_the_jacobian_raises_its_error(call_limit):
    with pytest.raises(RuntimeError, match=r"stopped working.*jacobian raises OSError: licence lost"):
        mud.solve(smooth.model(jacobian=FailingFunction(smooth.jacobian, call_limit)))


def test_permanent_nan_output_is_reported():
    outputs = iter([1.0] * 30)
    model = smooth.model(function=lambda m: smooth.function(m) * next(outputs, np.nan), jacobian=None)
    with pytest.raises(RuntimeError, match=r"stopped working.*0 finite values of 6"):
        mud.solve(model)


def test_intermittent_failures_are_not_permanent():
    result = mud.solve(smooth.model(function=(simulator := FailingFunction(smooth.function))))
    outcomes = iter([True] * 10 + [False] * 5)
    simulator.function = lambda m: smooth.function(m) if next(outcomes, True) else None
    assert len(result.check_consistency(result.updated.sample(100, seed=0)).failed) in range(1, COMM.size + 1)


def test_function_defined_at_a_single_parameter_is_refused():
    model = mud.FunctionModel(lambda m: m * np.nan if m.any() else m, [0.0], 1.0, scipy.stats.norm([1], 0.1))
    with pytest.raises(ValueError, match="fails on both sides"):
        mud.solve(model)
