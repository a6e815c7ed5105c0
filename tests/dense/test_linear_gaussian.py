"""The dense problem against the closed forms, in floating point and in exact rational arithmetic."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import inv, pinv
from numpy.testing import assert_allclose
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import hippylib_mud as mud

pytestmark = pytest.mark.filterwarnings("ignore::hippylib_mud.PredictabilityWarning")


def random_inputs(m, n, seed=0):
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(n, n)), rng.normal(size=(m, m))
    return (
        rng.normal(size=(m, n)),
        rng.normal(size=n),
        X @ X.T + np.eye(n),
        rng.normal(size=m),
        (Y @ Y.T + np.eye(m)) / 50,
    )


def exact(array):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(array, dtype=float))


def exact_solve(matrix, right):
    """Gauss-Jordan elimination, for a positive definite matrix of fractions."""
    rows = np.column_stack([matrix, right])
    for i in range(len(rows)):
        pivot = rows[i] / rows[i, i]
        rows -= np.outer(rows[:, i], pivot)
        rows[i] = pivot
    return rows[:, len(rows) :]


def test_example_by_hand():
    problem = mud.LinearGaussianProblem([[1, 1]], [0.25, 0.25], [[1, -0.25], [-0.25, 0.5]], 1, 0.25)
    assert_allclose(problem.mud_point, [0.625, 0.375])
    assert_allclose(problem.map_point, [0.55, 0.35])
    assert_allclose(problem.singular_values, [2])
    assert problem.predictability
    assert "rank 1" in str(problem)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 7), st.integers(1, 7), st.integers(0, 10**6))
def test_matches_the_closed_forms(m, n, seed):
    A, mean, C, y, noise = random_inputs(m, n, seed)
    offset, point = np.arange(m), np.cos(np.arange(n))
    problem = mud.LinearGaussianProblem(A, mean, C, y + offset, noise, offset=offset)
    H, R = A.T @ inv(noise) @ A, inv(C) - A.T @ pinv(A @ C @ A.T, rcond=1e-11) @ A
    pull = A.T @ inv(noise) @ (y - A @ mean)
    close = {"rtol": 1e-6, "atol": 1e-8}
    assert_allclose(problem.updated_covariance, inv(H + R), **close)
    assert_allclose(problem.posterior_covariance, inv(H + inv(C)), **close)
    assert_allclose(problem.mud_point, mean + inv(H + R) @ pull, **close)
    assert_allclose(problem.map_point, mean + inv(H + inv(C)) @ pull, **close)

    residual, step = A @ point - y, point - mean
    assert_allclose(problem.cost(point), (residual @ inv(noise) @ residual + step @ R @ step) / 2, **close)
    assert_allclose(problem.gradient(point), (H + R) @ step - pull, **close)
    assert_allclose(problem.hessian_product(point), (H + R) @ point, **close)


def test_samples_push_forward_to_the_observed_density():
    A, mean, C, y, noise = random_inputs(2, 5)
    problem = mud.LinearGaussianProblem(A, mean, C, y, noise)
    samples = problem.sample(200_000, seed=1)
    assert_allclose(samples.mean(axis=0) @ A.T, y, atol=3e-3)
    assert_allclose(np.cov(A @ samples.T), noise, atol=0.015 * noise.max())
    assert_allclose(np.cov(samples.T), problem.updated_covariance, atol=0.015 * C.max())
    assert np.array_equal(samples[:3], problem.sample(3, seed=1))


def test_posterior_samples():
    draws = mud.LinearGaussianProblem(1, 0, 1, 2, 1).sample(100_000, posterior=True)
    assert_allclose([draws.mean(), draws.var()], [1, 0.5], rtol=0.02)


def test_directions_observed_wider_than_predicted():
    inputs = np.diag([2, 0.5]), 0, 1, [1, 1], 1
    with pytest.warns(mud.PredictabilityWarning, match="1 of 2 directions"):
        full = mud.LinearGaussianProblem(*inputs, rank="FULL")
    assert not full.predictability
    assert_allclose(full.mud_point, [0.5, 2])
    cut = mud.LinearGaussianProblem(*inputs, rank=None)
    assert (cut.rank, cut.predictability.dropped) == (1, 1)
    assert_allclose(cut.mud_point, [0.5, 0.4])
    assert_allclose(cut.updated_covariance, np.diag([0.25, 1]), atol=1e-15)
    assert_allclose(cut.gradient(cut.mud_point), 0, atol=1e-15)


def test_an_implausible_mean_is_reported():
    assert "IMPLAUSIBLE" in str(mud.LinearGaussianProblem(1, 0, 1, 8, 0.01))


@pytest.mark.parametrize("seed", range(6))
def test_variances_ten_orders_apart(seed):
    rng = np.random.default_rng(seed)
    A, y = rng.normal(size=(5, 7)), rng.normal(size=5)
    variances, noise = (rng.permutation(np.logspace(-10, 0, size)) for size in (7, 5))
    problem = mud.LinearGaussianProblem(A, 0, variances, y, noise)
    A, C = exact(A), exact(np.diag(variances))
    P = A @ C @ A.T
    K = exact_solve(P, A @ C).T
    covariance = (C - K @ (P - exact(np.diag(noise))) @ K.T).astype(float)
    assert_allclose(problem.mud_point, (K @ exact(y)).astype(float), rtol=1e-9)
    assert_allclose(problem.updated_covariance.diagonal(), covariance.diagonal(), rtol=1e-9)


def test_a_tiny_updated_variance_is_not_lost():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(2, 2)))[0]
    problem = mud.LinearGaussianProblem(np.c_[rotation, [0, 0]], 0, 1e6, 0, 1e-10)
    assert_allclose(problem.updated_covariance.diagonal(), [1e-10, 1e-10, 1e6], rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_precise_dependent_rows_that_disagree(seed):
    """Round-off in the heavy rows must not leak into the direction that only the light row informs."""
    rng = np.random.default_rng(seed)
    rows, y, noise = rng.normal(size=(2, 4)), rng.normal(size=3), np.array([1e-12, 1, 3e-12])
    problem = mud.LinearGaussianProblem(rows[[0, 1, 0]], 0, 1, y, noise)
    pooled = np.average(y[::2], weights=1 / noise[::2])
    assert problem.rank == 2
    assert_allclose(problem.mud_point, pinv(rows) @ [pooled, y[1]], rtol=1e-8)


@pytest.mark.parametrize("shape", [(3, 6), (6, 3)])
def test_every_form_of_input_gives_one_result(shape):
    m, n = shape
    A, y = np.random.default_rng(0).integers(-5, 5, shape), np.arange(m)
    expected = mud.LinearGaussianProblem(1.0 * A, np.ones(n), 4 * np.eye(n), 1.0 * y, np.eye(m))
    forward_only = LinearOperator(shape, lambda x: A @ x, dtype=float)
    for inputs in [
        (A.tolist(), [1] * n, 4, y.tolist(), 1),
        (pd.DataFrame(A), pd.Series(np.ones(n)), pd.DataFrame(4 * np.eye(n)), y[:, None], np.ones((m, 1))),
        (scipy.sparse.csr_matrix(A), 1, 4 * scipy.sparse.eye(n), y, np.ones(m)),
        (aslinearoperator(A), 1, 4, y, 1),
        (forward_only, 1, 4, y, 1),
    ]:
        problem = mud.LinearGaussianProblem(*inputs)
        assert_allclose(problem.mud_point, expected.mud_point, atol=1e-13)
        assert_allclose(problem.updated_covariance, expected.updated_covariance, atol=1e-13)


@pytest.mark.parametrize("shape", [(4, 50_000), (50_000, 4)])
def test_no_square_matrix_is_formed(shape):
    A = np.random.default_rng(0).normal(size=shape)
    tracemalloc.start()
    problem = mud.LinearGaussianProblem(aslinearoperator(A), 0, 1, 1, 1)
    problem.gradient(problem.sample(2)[0] + problem.map_point)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * A.nbytes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A": [[1, np.nan]]}, "A must be finite"),
        ({"A": [[0, 0]]}, "output is constant"),
        ({"A": np.ones((1, 2, 2))}, "A must be a matrix"),
        ({"A": scipy.sparse.eye(10**5)}, "at most 1e"),
        ({"A": LinearOperator((1, 2), np.sum, lambda y: y * [1, 2], dtype=float)}, "not the transpose"),
        ({"initial_mean": [0, 0, 0]}, "initial_mean has 3 entries"),
        ({"observed_mean": [1, 2]}, "observed_mean has 2 entries"),
        ({"initial_covariance": [[1, 2], [2, 1]]}, "initial_covariance is not positive definite"),
        ({"observed_covariance": 0}, "observed_covariance is not positive definite"),
        ({"rank": 2}, "above the number of data"),
    ],
)
def test_bad_input(change, message):
    inputs = {
        "A": [[1, 1]],
        "initial_mean": 0,
        "initial_covariance": 1,
        "observed_mean": 1,
        "observed_covariance": 1,
    }
    with pytest.raises(ValueError, match=message):
        mud.LinearGaussianProblem(**inputs | change)


def test_covariance_size_limit():
    with pytest.raises(ValueError, match="at most 20000 parameters"):
        _ = mud.LinearGaussianProblem(np.ones(30_000), 0, 1, 0, 1).updated_covariance
