"""Linear models against dense algebra."""

from functools import partial

import dolfin as dl
import hippylib as hp
import models
import numpy as np
import pytest
import scipy.linalg
from models import NEAR_WALLS, answer_for, steady
from reference import SELF, WORLD, Dense, assert_matches, gathered, order

import hippylib_mud as mud
from benchmarks.baseline import stock_mud
from hippylib_mud.problems.methods_only import MethodsOnly
from hippylib_mud.problems.synthetic import field

pytestmark = pytest.mark.parallel

TOLERANCES = {"auto": 1e-5, "double-pass": 1e-2}
CASES = {
    "few sensors": steady,
    "hundreds of sensors": partial(steady, sensors=300, cells=20),
    "more data than parameters": partial(steady, sensors=200, cells=6),
    "boundary cells": partial(steady, sensors=NEAR_WALLS),
    "noise 1e-6": partial(steady, noise=1e-6),
    "noise 1e-6, hundreds of sensors": partial(steady, sensors=150, noise=1e-6, cells=16),
    "full field": partial(steady, sensors=None, cells=16),
    "full field, noise 1e-6": partial(steady, sensors=None, noise=1e-6),
    "repeated singular values": models.symmetric,
    "three dimensions": partial(steady, sensors=80, cells=5, dimension=3),
    "indefinite": models.helmholtz,
    "diagonal covariance": partial(models.correlated, kind="diagonal"),
    "full covariance": models.correlated,
    "Laplacian prior": models.laplacian,
    "own block sweeps": models.pollutant,
    "own block sweeps, hundreds of sensors": partial(models.pollutant, sensors=200),
    "time-dependent": models.heat,
    "time-dependent field": partial(models.heat, whole_field=True),
    "multi-state": models.multi_state,
}


@pytest.mark.parametrize("method", TOLERANCES)
@pytest.mark.parametrize("name", CASES)
def test_matches_dense_algebra(name, method):
    model = CASES[name]()
    result = mud.solve(model, method)
    assert result.linear
    assert_matches(result, answer_for(CASES[name], True), model.prior.Vh, TOLERANCES[method])


@pytest.mark.parametrize("method", TOLERANCES)
@pytest.mark.parametrize("name", ["few sensors", "hundreds of sensors", "boundary cells", "noise 1e-6", "full field"])
def test_hand_written_model(name, method):
    model = models.HandWritten(CASES[name]())
    result = mud.solve(model, method)
    assert result.linear
    assert result.pde_solves == model.solves
    assert_matches(result, answer_for(CASES[name], True), model.prior.Vh, TOLERANCES[method])


@pytest.mark.parametrize("method", TOLERANCES)
@pytest.mark.parametrize("name", ["boundary cells", "noise 1e-6", "full field", "Laplacian prior", "time-dependent"])
def test_with_only_the_models_own_solvers(name, method):
    model = CASES[name]()
    result = mud.solve(model, method, factorize=False)
    assert_matches(result, answer_for(CASES[name], True), model.prior.Vh, TOLERANCES[method], variances=False)


@pytest.mark.parametrize("seed", [9, 12, 14, 18])  # a single round on one rank loses the weakest direction with these
def test_double_pass_finds_a_direction_that_its_first_sketch_hides(seed):
    builder = CASES["noise 1e-6, hundreds of sensors"]
    assert mud.solve(builder(), "double-pass", seed=seed).rank == answer_for(builder, True).rank


def graded(comm=WORLD, sensors=20, precision=1.0):
    """Three sensors are so many times more precise than the others. The largest σ is about 80 times that."""
    model = steady(comm, sensors)
    variances = model.misfit.noise_variance / np.where(np.arange(sensors) < 3, precision**2, 1)
    misfit = mud.GaussianObservation(model.misfit.B, model.misfit.d, variances)
    misfit.dense_covariance = np.diag(variances)
    return hp.Model(model.problem, model.prior, misfit)


@pytest.mark.parametrize(
    ("method", "opaque", "sensors", "precision"),
    [("auto", False, 20, 1e10), ("auto", False, 120, 1e10), ("auto", True, 120, 5e5), ("double-pass", False, 120, 5e5)],
)
def test_directions_near_the_cut_are_found_beside_very_precise_ones_or_refused(method, opaque, sensors, precision):
    wrap = models.HandWritten if opaque else lambda model: model
    dense, model = Dense(graded(SELF, sensors, precision), linear=True), graded(WORLD, sensors, precision)
    # The precise rows come first, so QR iteration finds the small σ to full relative accuracy.
    left, sigma, right = scipy.linalg.svd(dense.jacobian(dense.mean) @ dense.root, False, lapack_driver="gesvd")
    gains = sigma / (sigma**2 + (sigma <= 1))
    exact = (-dense.root @ right.T @ (gains * (left.T @ dense.residual(dense.mean))))[order(dense.model.prior.Vh)]

    result = mud.solve(wrap(model), method)
    np.testing.assert_allclose(result.singular_values, sigma[sigma > 1], rtol=1e-3)
    assert np.linalg.norm(gathered(model.prior.Vh, result.mud_point) - exact) < 1e-3 * np.linalg.norm(exact)
    with pytest.raises(ValueError, match="round-off hides the directions"):
        mud.solve(wrap(graded(WORLD, sensors, 100 * precision)), method)


def test_scalar_parameters():
    default, dl.parameters["dof_ordering_library"] = dl.parameters["dof_ordering_library"], "Boost"
    try:  # SCOTCH's ordering fails on a rank that owns no unknown of a space
        model = models.two_numbers()
    finally:
        dl.parameters["dof_ordering_library"] = default
    result, answer = mud.solve(model), answer_for(models.two_numbers, True)
    assert_matches(result, answer, model.prior.Vh, 1e-5)
    np.testing.assert_allclose(np.cov(result.updated.sample(2000, seed=0).to_numpy().T), answer.updated, rtol=0.15)


@pytest.mark.parametrize("method", TOLERANCES)
@pytest.mark.parametrize(
    ("name", "rank", "count"),
    [("few sensors", 5, 5), ("few sensors", "full", 20), ("hundreds of sensors", 7, 7), ("full field", 70, 70)],
)
def test_chosen_rank(name, rank, count, method):
    model = CASES[name]()
    result = mud.solve(model, method, rank)
    assert_matches(result, answer_for(CASES[name], True, count), model.prior.Vh, TOLERANCES[method])


def test_misfit_vanishes_exactly_when_every_direction_is_kept():
    every, some = mud.solve(steady(sensors=8, noise=1e-3)), mud.solve(steady(sensors=60))
    assert every.rank == 8
    assert every.mud_misfit < 1e-18 < 1e-6 < every.map_misfit
    assert some.rank < 60
    assert 1 < some.mud_misfit < some.map_misfit


def test_diagnostics():
    result, answer = mud.solve(steady()), answer_for(steady, True)
    assert result.mud_misfit == pytest.approx(answer.mud_misfit)
    assert result.predictability.chi_squared == pytest.approx(answer.chi_squared)
    assert (result.predictability.kept, result.predictability.dropped) == (answer.rank, 20 - answer.rank)
    assert result.predictability
    assert f"rank            {answer.rank}," in str(result)


def test_an_observed_mean_far_from_the_initial_density_is_flagged():
    model = steady()
    model.prior.mean.axpy(1.0, field("50", model.prior.Vh))
    result = mud.solve(model)
    assert not result.predictability
    assert "IMPLAUSIBLE" in str(result)


def test_rank_and_solves_are_flat_in_the_mesh_size():
    coarse, fine = (mud.solve(steady(sensors=200, cells=cells)) for cells in (40, 80))
    assert abs(fine.rank - coarse.rank) <= 2
    assert fine.pde_solves <= 1.15 * coarse.pde_solves


def test_few_data_cost_one_solve_each():
    assert mud.solve(steady(sensors=20)).pde_solves <= 20 + 5


@pytest.mark.parametrize("sensors", [10, 50, 500])
def test_a_model_with_only_its_methods_needs_half_of_stock_hippylibs_solves(sensors):
    result = mud.solve(MethodsOnly(models.pollutant(sensors=sensors)))
    assert result.pde_solves <= stock_mud(models.pollutant(sensors=sensors), result.rank, linear=True).pde_solves / 2


@pytest.mark.parametrize("noise", [1e-2, 1e-3])
def test_copies_of_a_singular_value_are_found_where_the_data_never_excite_them(noise):
    builder = partial(models.symmetric, variance=noise**2)
    model = builder()
    assert_matches(mud.solve(model), answer_for(builder, True), model.prior.Vh, 1e-5)


def test_one_and_many_ranks_agree():
    serial, spread = steady(SELF, 150), steady(sensors=150)
    ours = gathered(spread.prior.Vh, mud.solve(spread).mud_point)
    np.testing.assert_allclose(ours, gathered(serial.prior.Vh, mud.solve(serial).mud_point), atol=1e-7)
