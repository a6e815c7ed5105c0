"""Finite differences of functions that are badly scaled, rounded or solved loosely."""

import numpy as np
import pytest
import scipy.stats
import smooth
from scipy.integrate import solve_ivp
from smooth import COVARIANCE, DATA, DEVIATIONS, MEAN, N, error, model, reference

import hippylib_mud as mud


def test_the_summary_counts_every_call():
    calls = []
    result = mud.solve(model(function=lambda m: (calls.append(1), smooth.function(m))[1], jacobian=None))
    assert f"{len(calls)} calls," in str(result)
    assert f"by finite differences, each at least {N} calls" in str(result)
    assert len(calls) < (len(result.history) + 2) * (N + 3) + 30


def test_a_covariance_of_low_rank_takes_few_calls():
    modes = np.cos(np.outer(np.linspace(0, np.pi, 2000), range(3)))
    observed = scipy.stats.norm([1.5, 2.0, 0.7], 0.01)
    result = mud.solve(mud.FunctionModel(lambda m: np.exp(m[::900]), 0, mud.SquareRoot(modes), observed))
    assert result.mud_point[::900] == pytest.approx(np.log([1.5, 2.0, 0.7]), rel=1e-5)
    assert result.pde_solves < 200


def test_units_do_not_matter():
    units, offsets = 10.0 ** np.linspace(-12, 12, N), 1e4
    scaled = model(
        function=lambda m: 1e-9 * smooth.function(m / units - offsets),
        initial_mean=(MEAN + offsets) * units,
        initial_covariance=COVARIANCE * np.outer(units, units),
        observed=scipy.stats.norm(1e-9 * DATA, 1e-9 * DEVIATIONS),
        jacobian=None,
    )
    assert error(mud.solve(scaled).mud_point / units - offsets, reference().mud_point) < 1e-4


@pytest.mark.parametrize("variances", [[1e12, 1], [1e16, 1e16]])
def test_an_initial_density_far_wider_than_the_models_scale(variances):
    def function(m):
        return [np.exp(m[0]) + m[1], np.sinh(m[1])]

    result = mud.solve(mud.FunctionModel(function, [0, 0], variances, scipy.stats.norm(function([0.5, 0.3]), 0.01)))
    assert result.mud_point == pytest.approx([0.5, 0.3], rel=1e-3)
    a, b = result.map_point
    whitened = np.array([[np.exp(a), 1], [0, np.cosh(b)]]) * np.sqrt(variances) / 0.01
    assert result.spectrum == pytest.approx(np.linalg.svd(whitened)[1], rel=1e-3)


def _scattered(m, size):
    return smooth.function(m) + size * np.random.default_rng(m.view(np.uint64)).standard_normal(smooth.M)


@pytest.mark.parametrize(
    ("function", "tolerance"),
    [
        pytest.param(lambda m: smooth.function(m.astype("f4")).astype("f4"), 1e-3, id="single precision"),
        pytest.param(lambda m: smooth.function(m).round(5), 0.01, id="five decimals"),
        pytest.param(lambda m: _scattered(m, 1e-5), 0.02, id="random error"),
    ],
)
def test_noise_costs_only_the_accuracy_that_it_must(function, tolerance):
    result, expected = mud.solve(model(function=function, jacobian=None)), reference()
    assert error(result.mud_point, expected.mud_point) < tolerance
    assert result.singular_values == pytest.approx(expected.sigma[expected.sigma > 1], rel=tolerance)


def test_single_precision_with_a_jacobian():
    single = model(
        function=lambda m: smooth.function(m).astype("f4"), jacobian=lambda m: smooth.jacobian(m).astype("f4")
    )
    assert error(mud.solve(single).mud_point, reference().mud_point) < 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_noise_as_large_as_the_observed_spread_is_named(seed):
    with pytest.raises(mud.ConvergenceError, match=r"data jump by .* Tighten its own tolerances"):
        mud.solve(model(function=lambda m: _scattered(m + seed * 1e-9, 0.03), jacobian=None))


@pytest.mark.parametrize(("method", "seed"), [("RK45", 2), ("LSODA", 1), ("LSODA", 2)])
def test_an_ode_solver_at_its_default_tolerances(method, seed):
    """With these data the cost is least at a jump, where the solver changes its number of steps."""

    def infected(m, **options):
        contact, recovery, first = np.exp(m)

        def rates(_, y):
            return [-contact * y[0] * y[1], (contact * y[0] - recovery) * y[1]]

        return solve_ivp(rates, (0, 40), [1 - first, first], t_eval=np.linspace(3, 40, 10), **options).y[1]

    def solved(**options):
        return mud.solve(mud.FunctionModel(lambda m: infected(m, **options), mean, 0.25**2, observed))

    generator, mean = np.random.default_rng(seed), np.log([0.5, 0.15, 0.01])
    tight = {"method": "DOP853", "rtol": 1e-10, "atol": 1e-12}
    truth = infected(mean + 0.25 * generator.standard_normal(3), **tight)
    observed = scipy.stats.norm(truth + truth.max() / 40 * generator.standard_normal(10), truth.max() / 40)
    loose, exact = solved(method=method), solved(**tight)
    assert (abs(loose.mud_point - exact.mud_point) < 0.5 * np.sqrt(exact.updated.pointwise_variance())).all()


def test_a_start_at_the_edge_of_the_functions_domain():
    observed = scipy.stats.norm([1.5, 2.0], 0.01)
    edge = mud.FunctionModel(lambda m: np.exp(m) if m[0] >= 0 else np.nan, [0, 0], 1, observed)
    assert mud.solve(edge).mud_point == pytest.approx(np.log([1.5, 2.0]), rel=1e-5)
