"""Counts of solves on hard problems, with their answers against dense algebra."""

import numpy as np
import pytest
from models import answer_for
from reference import SELF, WORLD, Dense, assert_matches

import hippylib_mud as mud
from benchmarks.baseline import stock_mud
from hippylib_mud.problems.convection import convection
from hippylib_mud.problems.patches import patches


def many_sensors(comm=WORLD):
    return convection(4, 200, comm=comm).model


@pytest.mark.parallel
def test_few_unknowns_take_one_solve_each():
    model = many_sensors()
    result = mud.solve(model)
    assert_matches(result, answer_for(many_sensors, True), model.prior.Vh, 1e-8)
    assert result.pde_solves <= model.prior.Vh.dim() + 8  # the rest are states, gradients and the confirmation


def test_a_large_residual_takes_fewer_solves_than_stock():
    model = patches(sensors=121, noise=0.03, seed=7, comm=SELF).model
    result, dense = mud.solve(model), Dense(model, linear=False)
    assert result.pde_solves < stock_mud(model, result.rank, linear=False).pde_solves

    _, sigma, right = np.linalg.svd(dense.jacobian(result.map_point.get_local()) @ dense.root)
    np.testing.assert_allclose(result.singular_values, sigma[sigma > 1], rtol=1e-8)
    for point, penalty in (result.map_point, right), (result.mud_point, right[result.rank :]):
        m = point.get_local()
        w = np.linalg.solve(dense.root, m)
        jacobian = np.vstack([dense.jacobian(m) @ dense.root, penalty])
        step = np.linalg.lstsq(jacobian, np.concatenate([dense.residual(m), penalty @ w]), rcond=None)[0]
        assert np.linalg.norm(step) < 1e-5 * np.linalg.norm(w)
