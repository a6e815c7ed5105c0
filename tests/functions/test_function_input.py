"""Bad input gets an error that names it."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
import smooth
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from smooth import DATA, M, N, model

import hippylib_mud as mud


def operator(matvec=lambda J, v: J @ v, rmatvec=lambda J, y: J.T @ y):
    def jacobian(m):
        J = smooth.jacobian(m)
        return LinearOperator(J.shape, lambda v: matvec(J, v), rmatvec and (lambda y: rmatvec(J, y)), dtype=float)

    return jacobian


INDEFINITE = np.eye(N) + 2 * np.eye(N)[::-1]
FAULTS = {
    "function must be a function": {"function": DATA},
    r"returns shape \(5,\), but observed has shape \(6,\)": {"function": lambda m: smooth.function(m)[1:]},
    r"returns shape \(2, 3\)": {"function": lambda m: smooth.function(m).reshape(2, 3)},
    r"returns shape \(6,\), but observed has shape \(1,\)": {"observed": scipy.stats.norm(1, 0.1)},
    "output must be an array of real numbers: it is None": {"function": lambda m: None},
    "it holds dates or durations": {"function": lambda m: np.arange(M).astype("timedelta64[s]")},
    "it is complex": {"function": lambda m: smooth.function(m) + 1j},
    "cannot be solved at the initial mean: The function raises KeyError": {"function": lambda m: {}["k"]},
    "cannot be solved at the initial mean: The function returns 0 finite": {"function": lambda m: DATA * np.nan},
    "only in the keys of observed: 'b'": {
        "function": lambda m: {"a": 1, "c": 2},
        "observed": dict.fromkeys("ab", scipy.stats.norm()),
    },
    r"Jacobian has shape \(12, 6\), but must have \(6, 12\)": {"jacobian": lambda m: smooth.jacobian(m).T},
    r"Jacobian has shape \(6, 6\)": {"jacobian": lambda m: aslinearoperator(np.eye(M))},
    "give `lambda m: A`": {"jacobian": aslinearoperator(smooth.A)},
    "jacobian raises ZeroDivisionError": {"jacobian": lambda m: 1 / 0},
    "Jacobian is not finite": {"jacobian": lambda m: smooth.A * np.nan},
    "Jacobian differs from a finite difference .* check `jacobian`": {"jacobian": lambda m: 1.1 * smooth.jacobian(m)},
    "derivatives are wrong": {"jacobian": lambda m: smooth.jacobian(smooth.MEAN), "initial_mean": smooth.MEAN},
    "transpose differs .* rmatvec": {"jacobian": operator(rmatvec=lambda J, y: smooth.A.T @ y[::-1])},
    "rmatvec of the Jacobian is missing": {"jacobian": operator(rmatvec=None)},
    "matvec of the Jacobian must take 12 entries and return 6": {"jacobian": operator(lambda J, v: v)},
    "initial_mean must be finite": {"initial_mean": np.full(N, np.nan)},
    r"initial_mean must be a vector, but has shape \(3, 4\)": {"initial_mean": np.zeros((3, 4))},
    r"initial_covariance has shape \(3, 3\). Give one variance, 12": {"initial_covariance": np.eye(3)},
    r"initial_covariance has shape \(4, 4\), but there are 12": {"initial_covariance": scipy.sparse.identity(4)},
    "variance 0 is -1": {"initial_covariance": -1},
    "not symmetric": {"initial_covariance": np.linalg.cholesky(smooth.COVARIANCE)},
    "not positive semidefinite": {"initial_covariance": INDEFINITE},
    "has a negative variance": {"initial_covariance": scipy.sparse.csr_matrix(INDEFINITE)},
    r"Give mud.SquareRoot\(L\)": {"initial_covariance": aslinearoperator(smooth.COVARIANCE)},
    r"square root has shape \(3, 3\)": {"initial_covariance": mud.SquareRoot(np.eye(3))},
    "not scipy.stats.uniform": {"observed": scipy.stats.uniform(DATA)},
    "observed must be a normal distribution": {"observed": DATA},
    "6 means and 2 standard deviations": {"observed": scipy.stats.norm(DATA, [1, 2])},
    "must be positive, but one is -1": {"observed": scipy.stats.norm(DATA, -1)},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message):
    with pytest.raises(ValueError, match=message):
        mud.solve(model(**FAULTS[message]))


def test_a_square_root_with_a_wrong_transpose():
    with pytest.raises(ValueError, match="rmatvec is not the transpose"):
        mud.SquareRoot(LinearOperator((N, N), np.cumsum, np.cumsum, dtype=float))


def test_a_start_that_the_initial_density_cannot_give():
    with pytest.raises(ValueError, match="cannot give this parameter"):
        mud.solve(model(initial_covariance=np.ones((N, N))), start=np.arange(N) / N)


def test_check_jacobian():
    assert mud.check_jacobian(model(), at=np.ones(N)).jacobian_error < 2e-3
    with pytest.raises(ValueError, match="by 50%"):
        mud.check_jacobian(model(jacobian=lambda m: 2 * smooth.jacobian(m)))
    with pytest.raises(ValueError, match="no jacobian to check"):
        mud.check_jacobian(model(jacobian=None))


NAMES = ["b", "c", "a"]
NAMED_MATRIX = pd.DataFrame([[1.0, 2, 0], [0, 1, 3], [4, 0, 1]], NAMES, ["k", "g", "h"])
NAMED_MEANS = pd.Series({"a": 10.0, "b": 2.0, "c": 5.0})
NAMED_SOLUTION = np.linalg.solve(NAMED_MATRIX, NAMED_MEANS[NAMES])


def compute_named_outputs(m):
    return dict(zip(NAMES, NAMED_MATRIX.to_numpy() @ m, strict=True))


def solve_named(observed, function=compute_named_outputs, jacobian=None):
    initial_mean = dict.fromkeys(NAMED_MATRIX.columns, 0.0)
    return mud.solve(mud.FunctionModel(function, initial_mean, 100.0, observed, jacobian)).mud_point


@pytest.mark.parametrize(
    "observed",
    [
        scipy.stats.Normal(mu=NAMED_MEANS, sigma=0.01),
        scipy.stats.Normal() * 0.01 + NAMED_MEANS,
        scipy.stats.multivariate_normal(NAMED_MEANS, 1e-4),
        scipy.stats.multivariate_normal(np.ones(3), [[2, 1, 0], [1, 2, 0], [0, 0, 2]]),
    ],
)
def test_named_outputs_are_refused_if_observed_discards_labels(observed):
    with pytest.raises(ValueError, match=r"keys of the function's output \('b', 'c', 'a'\).*discards the labels"):
        solve_named(observed)


@pytest.mark.parametrize(
    "observed", [scipy.stats.Normal(mu=np.ones(3), sigma=0.01), scipy.stats.multivariate_normal(np.ones(3), 1e-4)]
)
def test_named_outputs_are_accepted_if_observed_is_exchangeable(observed):
    np.testing.assert_allclose(solve_named(observed), np.linalg.solve(NAMED_MATRIX, np.ones(3)), atol=1e-6)


@pytest.mark.parametrize(
    "observed",
    [
        scipy.stats.Normal() * smooth.DEVIATIONS + DATA,
        -scipy.stats.Normal(mu=0, sigma=2) * smooth.DEVIATIONS / 2 + DATA,
        [scipy.stats.Normal() * sd + mean for sd, mean in zip(smooth.DEVIATIONS, DATA, strict=True)],
    ],
)
def test_a_shifted_and_scaled_normal_is_a_normal(observed):
    assert smooth.error(mud.solve(model(observed=observed)).mud_point, smooth.reference().mud_point) < 1e-3


def test_a_shifted_distribution_of_another_family_is_named():
    with pytest.raises(ValueError, match="not a Uniform"):
        model(observed=scipy.stats.Uniform(a=0, b=1) + DATA)


SORTED_ROWS = {name: NAMED_MATRIX.loc[name].to_numpy() for name in sorted(NAMES)}  # as jax.jacfwd returns them


@pytest.mark.parametrize(
    "jacobian",
    [
        SORTED_ROWS,
        NAMED_MATRIX.iloc[::-1, ::-1],
        NAMED_MATRIX.iloc[::-1, ::-1].to_dict("index"),
        NAMED_MATRIX.to_numpy(),
    ],
)
@pytest.mark.parametrize("means", [NAMED_MEANS, NAMED_MEANS[NAMES].to_numpy()])
def test_a_labelled_jacobian_is_matched_with_outputs_and_parameters(jacobian, means):
    actual = solve_named(scipy.stats.norm(means, 0.01), jacobian=lambda m: jacobian)
    np.testing.assert_allclose(actual, NAMED_SOLUTION, atol=1e-6)


@pytest.mark.parametrize("gradient", [{"y": [1, 2, 0]}, {"h": 0, "g": 2, "k": 1}, pd.Series({"h": 0, "g": 2, "k": 1})])
def test_a_labelled_jacobian_of_one_output(gradient):
    actual = solve_named(scipy.stats.norm(5, 0.01), lambda m: {"y": m[0] + 2 * m[1]}, lambda m: gradient)
    np.testing.assert_allclose(actual, [1, 2, 0], atol=1e-6)


def test_a_jacobian_row_with_an_unknown_name_is_refused():
    with pytest.raises(ValueError, match="Only in the keys of the Jacobian: 'd'"):
        solve_named(scipy.stats.norm(NAMED_MEANS, 0.01), jacobian=lambda m: SORTED_ROWS | {"d": np.zeros(3)})
