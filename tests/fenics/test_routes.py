"""The sample-based, dense and PDE routes solve the same problem."""

import models
import numpy as np
import scipy.stats
from reference import SELF, Dense

import hippylib_mud as mud


def test_three_routes_agree_on_a_small_linear_problem():
    model = models.steady(SELF, np.array([[0.3, 0.4], [0.8, 0.7]]), cells=4, noise=0.2)
    pde, dense = mud.solve(model), Dense(model, linear=True)
    deviation, data = np.sqrt(model.misfit.noise_variance), model.misfit.d.get_local()
    A, covariance = deviation * dense.jacobian(dense.mean), dense.root @ dense.root.T
    assert pde.rank == 2

    linear = mud.LinearGaussianProblem(A, dense.mean, covariance, data, deviation**2)
    variance = pde.updated.pointwise_variance().get_local()
    np.testing.assert_allclose(linear.mud_point, pde.mud_point.get_local(), atol=1e-10)
    np.testing.assert_allclose(linear.map_point, pde.map_point.get_local(), atol=1e-10)
    np.testing.assert_allclose(linear.updated_covariance.diagonal(), variance)

    samples = pde.initial.sample(200_000, seed=0).to_numpy()
    sampled = mud.DensityProblem(samples, samples @ A.T, observed=scipy.stats.multivariate_normal(data, deviation**2))
    np.testing.assert_allclose((sampled.mean() - linear.mud_point) / np.sqrt(variance), 0, atol=0.06)
    np.testing.assert_allclose(sampled.covariance().diagonal(), variance, rtol=0.1)
