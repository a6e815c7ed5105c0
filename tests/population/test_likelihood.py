"""The objective and its derivatives, against dense algebra and finite differences."""

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from hippylib_mud.population.likelihood import Likelihood, LinearMixedModel, maximize_likelihood
from hippylib_mud.population.precision import Level
from hippylib_mud.population.structures import FieldMixture, Term, Unstructured, WeightedSum

COUNT, SIZE, RANK = 8, 7, 3
BATCHES = np.repeat(np.arange(4), 2)
SEEDS = st.integers(0, 1000)


def sample_covariance(generator):
    root = generator.standard_normal((RANK, RANK + 2))
    return root @ root.T / RANK


def sample_responses(generator, gap_fraction):
    responses = 3 + generator.standard_normal((COUNT, SIZE))
    responses[2:][generator.random((COUNT - 2, SIZE)) < gap_fraction] = np.nan
    responses[:, 0] = 3 + generator.standard_normal(COUNT)
    return responses


def build_stacked_model(seed, gap_fraction=0.3):
    """Own designs and noise, in batches, with an unstructured covariance at each of the two levels."""
    generator, zero = np.random.default_rng(seed), np.zeros((RANK, RANK))
    roots = [np.linalg.cholesky(sample_covariance(generator)) for _ in range(3)]
    profiles = [Term(generator.uniform(0.5, 2, shape), None) for shape in (SIZE, (COUNT, SIZE))]
    structures = {
        "specimen": Unstructured(roots[0], roots[2]),
        "batch": Unstructured(roots[1], np.eye(RANK), level=1),
        "noise": WeightedSum(profiles, np.array([0.3, 0.2])),
    }
    levels = [Level(np.arange(COUNT), zero), Level(BATCHES, zero), Level(0 * BATCHES, 5 * np.eye(RANK))]
    designs = generator.standard_normal((COUNT, SIZE, RANK))
    return LinearMixedModel(sample_responses(generator, gap_fraction), designs, levels, np.full(SIZE, 0.01), structures)


def build_shared_model(seed, gap_fraction=0.5):
    """One design, a mixture of covariances, and correlated noise. Some specimens have more gaps than the rank."""
    generator = np.random.default_rng(seed)
    terms = [Term(sample_covariance(generator)) for _ in range(3)]
    structures = {
        "signal": FieldMixture(terms, np.array([0.5, 0.2, 0.3]), fields=np.array([0, 0, 1])),
        "noise": WeightedSum([Term(generator.uniform(0.5, 2, SIZE), None)], np.array([0.3])),
    }
    design, root = generator.standard_normal((SIZE, RANK)), 0.4 * generator.standard_normal((SIZE, 1))
    level, responses = Level(np.arange(COUNT), np.zeros((RANK, RANK))), sample_responses(generator, gap_fraction)
    return LinearMixedModel(responses, design, [level], np.full(SIZE, 0.01), structures, root)


def build_dense_covariance(model):
    designs = np.broadcast_to(model.designs, (COUNT, SIZE, RANK))
    covariance = np.diag(np.broadcast_to(model.noise, (COUNT, SIZE)).ravel())
    for groups, level in model.levels:
        blocks = np.einsum("ik,ijr,rs,kls->ijkl", groups == groups[:, None], designs, level, designs)
        covariance += blocks.reshape(covariance.shape)
    if model.noise_root is not None:
        covariance += np.kron(np.eye(COUNT), model.noise_root @ model.noise_root.T)
    return covariance[np.ix_(model.observed.ravel(), model.observed.ravel())]


def compute_unpenalized(model):
    return Likelihood(model).value - sum(structure.compute_penalty().value for structure in model.structures.values())


@given(SEEDS)
def test_nested_levels_give_the_dense_normal_density(seed):
    model = build_stacked_model(seed)
    expected = scipy.stats.multivariate_normal(cov=build_dense_covariance(model)).logpdf(
        model.responses[model.observed]
    )
    assert compute_unpenalized(model) == pytest.approx(expected, abs=1e-8)


@given(SEEDS)
def test_shared_design_gives_the_density_of_the_contrasts(seed):
    model = build_shared_model(seed, gap_fraction=0)
    contrasts = np.kron(scipy.linalg.helmert(COUNT), np.eye(SIZE))
    density = scipy.stats.multivariate_normal(cov=contrasts @ build_dense_covariance(model) @ contrasts.T)
    assert compute_unpenalized(model) == pytest.approx(density.logpdf(contrasts @ model.responses.ravel()), abs=1e-8)


@given(SEEDS)
def test_shared_design_with_gaps_uses_the_generalized_least_squares_mean(seed):
    model = build_shared_model(seed)
    covariance, indicator = build_dense_covariance(model), np.tile(np.eye(SIZE), (COUNT, 1))[model.observed.ravel()]
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    squares = np.linalg.lstsq(whitening @ indicator, whitening @ model.responses[model.observed])[1].item()
    expected = -(squares + (1 - 1 / COUNT) * np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    assert compute_unpenalized(model) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("build_model", [build_stacked_model, build_shared_model])
@given(seed=SEEDS)
def test_gradient_matches_central_differences(build_model, seed):
    likelihood = Likelihood(build_model(seed))
    steps = 1e-5 * np.eye(len(likelihood.model.terms))
    values = [
        [Likelihood(likelihood.model.move(sign * step, likelihood.traces.levels)).value for step in steps]
        for sign in (1, -1)
    ]
    np.testing.assert_allclose(likelihood.gradient, np.subtract(*values) / 2e-5, rtol=1e-4, atol=1e-4)


def test_average_information_matches_dense_algebra():
    likelihood = Likelihood(model := build_stacked_model(0))
    covariance = build_dense_covariance(model)
    residuals, informations = np.linalg.solve(covariance, model.responses[model.observed]), likelihood.traces.levels
    derivatives = [
        (build_dense_covariance(model.move(step, informations)) - covariance) / 1e-7
        for step in 1e-7 * np.eye(len(model.terms))
    ]
    vectors = np.array(derivatives) @ residuals
    np.testing.assert_allclose(likelihood.information, vectors @ np.linalg.solve(covariance, vectors.T) / 2, atol=1e-5)


@pytest.mark.parametrize("build_model", [build_stacked_model, build_shared_model])
@given(seed=SEEDS)
def test_no_nearby_point_is_above_the_maximum(build_model, seed):
    best, _, converged = maximize_likelihood(build_model(seed), 1e-3, 300)
    steps = 1e-3 * np.random.default_rng(seed).standard_normal((10, len(best.model.terms)))
    assert converged
    assert max(Likelihood(best.model.move(step, best.traces.levels)).value for step in steps) < best.value + 1e-4
