"""The porous-media model against quadrature and exact solutions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

porous = pytest.importorskip("hippylib_mud.problems.porous_media")


def test_the_modes_are_the_leading_eigenfunctions_of_the_covariance():
    x = (np.arange(300) + 0.5) / 300
    kernel = np.exp(-np.abs(x - x[:, None]) / 0.1) / 300
    points = np.stack(np.meshgrid(x, x), axis=-1).reshape(-1, 2)
    modes = porous.karhunen_loeve(points, 20, 0.1).T.reshape(20, 300, 300)
    along_one = np.linalg.eigvalsh(kernel)
    eigenvalues = np.sort(np.outer(along_one, along_one), axis=None)[::-1][:20]
    assert_allclose((modes**2).mean(axis=(1, 2)), eigenvalues, rtol=2e-3)
    assert_allclose(kernel @ modes @ kernel, eigenvalues[:, None, None] * modes, atol=2e-5)


def test_uniform_permeability_gives_a_linear_pressure():
    model, (x0, y0), width = porous.PorousMedia(16, 5), porous.SENSOR, 200**-0.5
    assert model(np.ones(5)) != pytest.approx(model(np.zeros(5)), abs=1e-3)
    across = integrate.quad(lambda x: (1 - x) * stats.norm.pdf(x, x0, width), 0, 1)[0]
    assert model(np.zeros(5)) == pytest.approx(across * np.diff(stats.norm.cdf([0, 1], y0, width))[0], rel=1e-5)
