"""A function's answer, in every form of its inputs, against SciPy's least squares and dense algebra."""

import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
import smooth
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from smooth import DATA, DEVIATIONS, MEAN, PLACES, M, N, error, model, reference

import hippylib_mud as mud

JACOBIANS = {
    "dense": smooth.jacobian,
    "sparse": lambda m: scipy.sparse.coo_matrix(smooth.jacobian(m)),
    "operator": lambda m: aslinearoperator(smooth.jacobian(m)),
    "differences": None,
}
BANDED = scipy.sparse.diags([0.1, 0.25, 0.1], [-1, 0, 1], (N, N))
SINGULAR = 0.25 * np.exp(-((PLACES[:, None] - PLACES) ** 2))
TALL = np.cos(np.outer(PLACES, np.arange(5) * np.pi)) / np.arange(2, 7)
WIDE = np.random.default_rng(0).standard_normal((N, 20)) / 10
COVARIANCES = {
    "number": (0.25, 0.25 * np.eye(N)),
    "vector": (0.1 + PLACES, np.diag(0.1 + PLACES)),
    "matrix": (smooth.COVARIANCE, smooth.COVARIANCE),
    "sparse": (BANDED, BANDED.toarray()),
    "semidefinite": (SINGULAR, SINGULAR),
    "semidefinite in single precision": (SINGULAR.astype(np.float32), SINGULAR),
    "sparse and singular": (scipy.sparse.csr_matrix(TALL @ TALL.T), TALL @ TALL.T),
    "tall root": (mud.SquareRoot(TALL), TALL @ TALL.T),
    "wide operator": (mud.SquareRoot(aslinearoperator(WIDE)), WIDE @ WIDE.T),
}


def assert_matches(result, expected, tolerance=1e-4):
    assert error(result.map_point, expected.map_point) < tolerance
    assert error(result.mud_point, expected.mud_point) < tolerance
    assert result.singular_values == pytest.approx(expected.sigma[expected.sigma > 1], rel=tolerance)
    assert result.updated.pointwise_variance() == pytest.approx(expected.variance, rel=10 * tolerance)


@pytest.mark.parametrize("jacobian", JACOBIANS)
@pytest.mark.parametrize("covariance", COVARIANCES)
def test_every_form_gives_the_answer_of_least_squares(covariance, jacobian):
    given, dense = COVARIANCES[covariance]
    result = mud.solve(model(initial_covariance=given, jacobian=JACOBIANS[jacobian]))
    assert_matches(result, reference(dense), 1e-3 if "single" in covariance else 1e-4)


CORRELATED = np.outer(DEVIATIONS, DEVIATIONS) * (0.5 + 0.5 * np.eye(M))
NAMES = list("abcdef")
SHUFFLED = [2, 0, 5, 1, 3, 4]


@pytest.mark.parametrize("jacobian", ["dense", "differences"])
def test_correlated_data(jacobian):
    observed = scipy.stats.multivariate_normal(DATA, CORRELATED)
    result = mud.solve(model(observed=observed, jacobian=JACOBIANS[jacobian]))
    assert_matches(result, reference(observed_covariance=CORRELATED))


@pytest.mark.parametrize("form", ["dictionary", "series"])
def test_named_outputs_are_matched_by_name(form):
    observed = {name: scipy.stats.norm(DATA[i], DEVIATIONS[i]) for i, name in enumerate(NAMES)}
    if form == "series":
        observed = scipy.stats.norm(pd.Series(DATA, NAMES), scale=pd.Series(DEVIATIONS, NAMES)[::-1])
    named = model(
        function=lambda m: {NAMES[i].upper(): smooth.function(m)[i] for i in SHUFFLED},
        jacobian=lambda m: smooth.jacobian(m)[SHUFFLED],
        observed=observed,
    )
    assert_matches(mud.solve(named), reference())


@pytest.mark.parametrize("jacobian", [lambda m: [1, 1], None])
def test_the_example_by_hand_in_lists_and_integers(jacobian):
    by_hand = mud.FunctionModel(sum, [0.25, 0.25], [[1, -0.25], [-0.25, 0.5]], scipy.stats.norm(1, 0.1), jacobian)
    result = mud.solve(by_hand)
    assert result.mud_point == pytest.approx([0.625, 0.375])
    assert result.linear


def test_one_parameter():
    result = mud.solve(mud.FunctionModel(np.exp, 0, 1, scipy.stats.norm(2, 0.1), jacobian=np.exp))
    assert result.mud_point == pytest.approx([np.log(2)], rel=1e-5)


@pytest.mark.parametrize("form", ["dense", "operator", "differences"])
def test_a_simulator_that_reuses_its_buffers_and_spoils_its_input(form):
    output, matrix, change = np.empty((M, 1)), np.empty((M, N)), np.empty(M)

    def function(m):
        output[:, 0], m[:] = smooth.function(m), np.nan
        return output

    def matvec(v):
        change[:], v[:] = output[:, 0] * (smooth.A @ v), np.nan
        return change

    def jacobian(m):
        """It counts on the function's last call, as least_squares allows."""
        if form == "dense":
            return np.multiply(output, smooth.A, out=matrix)
        return LinearOperator((M, N), matvec, lambda y: smooth.A.T @ (output[:, 0] * y), dtype=float)

    untidy = model(function=function, jacobian=None if form == "differences" else jacobian, initial_mean=MEAN[:, None])
    result = mud.solve(untidy)
    assert_matches(result, reference())
    tidy = mud.solve(model()).sample_consistent(5, seed=1)
    assert result.sample_consistent(5, seed=1).to_numpy() == pytest.approx(tidy.to_numpy(), abs=1e-3)


def _raises():
    raise FloatingPointError("it blew up")


@pytest.mark.parametrize("jacobian", [lambda m: np.exp(m), None])
@pytest.mark.parametrize("fail", [_raises, lambda: np.nan, lambda: [np.inf], lambda: None, list, sys.exit])
def test_a_failure_shortens_the_step(fail, jacobian):
    """The first full step goes to m = 19."""
    failing = mud.FunctionModel(lambda m: np.exp(m) if m < 4 else fail(), [0], 4, scipy.stats.norm(20, 0.1), jacobian)
    result = mud.solve(failing)
    assert result.mud_point == pytest.approx([np.log(20)], rel=1e-5)
    assert result.history[0].damping < 1


@pytest.mark.parametrize(("data", "size", "talk"), [(10, 100, 147.6), (10, 8000, 206.7), (160, 1000, 517.4)])
def test_random_linear_maps_take_fewer_products_than_the_talk(data, size, talk):
    generator, products = np.random.default_rng(0), []
    A, mean, y = generator.random((data, size)), generator.random(size), generator.random(data)

    def times(matrix):
        return lambda x: (products.append(1), matrix @ x)[1]

    operator = LinearOperator(A.shape, times(A), times(A.T), dtype=float)
    result = mud.solve(mud.FunctionModel(times(A), mean, 1, scipy.stats.norm(y, 0.5), lambda m: operator))
    assert error(result.mud_point, mean + np.linalg.lstsq(A, y - A @ mean, rcond=None)[0]) < 1e-8
    assert len(products) < talk / 2
    assert len(products) <= result.pde_solves


@pytest.mark.parametrize("form", ["sparse", "operator"])
def test_a_hundred_thousand_parameters(form, tmp_path):
    """The operator is a blur with no inverse. A dense covariance would take 80 GB."""
    size, weights = 100_000, np.hanning(41)[1:-1]
    places = [5, 10, 50_000, 99_999]

    def blur(x):
        return np.convolve(x, weights, "same")

    if form == "sparse":
        given = scipy.sparse.diags([0.4, 1, 0.4], [-1, 0, 1], (size, size))
        covariance = given.dot
    else:
        given = mud.SquareRoot(LinearOperator((size, size), blur, blur, dtype=float))
        covariance = lambda x: blur(blur(x))  # noqa: E731
    B = scipy.sparse.identity(size, format="csr")[places]
    large = mud.FunctionModel(B.dot, 0, given, scipy.stats.norm([1, 2, 3, 4], 0.1), lambda m: B)
    mud.solve(large).save(tmp_path / "large.h5")
    result = mud.load(tmp_path / "large.h5", large)
    columns = np.transpose([covariance(row) for row in B.toarray()])
    assert error(result.mud_point, columns @ np.linalg.solve(B @ columns, [1, 2, 3, 4])) < 1e-8
    assert result.updated.sample(40, seed=0).to_numpy()[:, places].std(axis=0) == pytest.approx(0.1, rel=0.35)


def test_an_operators_own_block_products_are_used():
    widths = []

    def jacobian(m):
        J = smooth.jacobian(m)
        return LinearOperator(
            J.shape, J.dot, J.T.dot, rmatmat=lambda Y: (widths.append(Y.shape[1]), J.T @ Y)[1], dtype=float
        )

    assert_matches(mud.solve(model(jacobian=jacobian)), reference())
    assert max(widths) == M
