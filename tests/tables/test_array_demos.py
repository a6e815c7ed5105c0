"""Each demo at a small size, against reference values, to its sampling error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from demos import nonlinear_system, powers, random_linear_maps, time_series


def test_nonlinear_system(tmp_path):
    problem = nonlinear_system.main(10_000, tmp_path)
    assert_allclose([problem.qoi.mean(), problem.qoi.std()], [0.24816, 0.09693], atol=0.003)
    assert problem.kl_divergence == pytest.approx(1.1335, abs=0.04)
    assert problem.accept().mean() == pytest.approx(0.1904, abs=0.015)
    assert problem.mean(problem.qoi).item() == pytest.approx(0.3, abs=0.001)
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_powers(tmp_path):
    rows = powers.main(40_000, tmp_path)
    # Mean ratio, KL, acceptance, MUD, MAP and the mean of the updated push-forward, by quadrature.
    reference = {
        1: (1, 1.5768, 0.1253, 0.25, 0.25, 0.25),
        3: (1, 1.6772, 0.1019, 0.6497, 0.63, 0.25),
        5: (1, 1.9884, 0.0726, 0.7745, 0.7579, 0.25),
    }
    for power, expected in reference.items():
        assert (np.abs(np.subtract(rows[power][:6], expected)) < [0.02, 0.04, 0.008, 0.01, 0.001, 0.003]).all()
    assert rows[5][6] < 0.2  # the posterior's push-forward misses the datum


def test_random_linear_maps(tmp_path):
    talk = random_linear_maps.GROWING_N | random_linear_maps.GROWING_M
    for (m, n), (direct, newton, cost, distance, map_cost) in random_linear_maps.main(3, tmp_path).items():
        assert direct == m + 1 < newton < talk[m, n][0]
        assert cost < 1e-18
        assert distance < 1e-8
        assert map_cost == pytest.approx(talk[m, n][1], rel=3 / np.sqrt(n))


def test_time_series(tmp_path):
    errors = time_series.main(10_000, 6, tmp_path)
    assert (errors[-1] < errors[0] / 4).all()  # 64 times the readings: one eighth, in expectation
    assert (errors[-1] < [0.015, 0.03]).all()


@pytest.mark.parallel
def test_porous_media(tmp_path):
    pytest.importorskip("dolfin")
    from demos import porous_media

    problem = porous_media.main(1500, 16, tmp_path)
    assert_allclose([problem.qoi.mean(), problem.qoi.std()], [0.716, 0.047], atol=0.006)
    assert problem.mean(problem.qoi).item() == pytest.approx(0.7, abs=0.001)
    assert problem.covariance(problem.qoi).item() == pytest.approx(1e-4, rel=0.15)
