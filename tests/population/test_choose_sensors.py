"""Choosing sensors for plain functions, against dense formulas, exhaustive search and random designs."""

import itertools

import numpy as np
import pytest
import scipy.stats

import hippylib_mud as mud
from hippylib_mud.design.goal import Quantity, Slopes
from hippylib_mud.functions.coordinates import ArrayLayout


class Case:
    """Blurred readings of a field on a line, at random places and with unequal noise."""

    def __init__(self, candidates, unknowns=30, seed=0, noise=0.05, correlation=0.0, blur=0.02):
        generator, x = np.random.default_rng(seed), np.linspace(0, 1, unknowns)
        self.places = generator.uniform(0, 1, candidates)
        self.A = np.exp(-((self.places[:, None] - x) ** 2) / blur) * 10 / unknowns
        self.C = np.exp(-abs(x[:, None] - x) / 0.3)
        self.deviations = noise * generator.uniform(0.5, 2, candidates)
        self.weights, self.correlation = generator.normal(size=unknowns), correlation

    def noise(self, rows):
        same = np.equal.outer(rows, rows)
        return np.outer(self.deviations[rows], self.deviations[rows]) * np.where(same, 1, self.correlation)

    def model(self, function=None, jacobian=None):
        count = len(self.A)
        observed = scipy.stats.norm(np.zeros(count), self.deviations)
        if self.correlation:
            observed = scipy.stats.multivariate_normal(np.zeros(count), self.noise(np.arange(count)))
        function, jacobian = (function, jacobian) if function else (lambda m: self.A @ m, lambda m: self.A)
        return mud.FunctionModel(function, np.zeros(len(self.C)), self.C, observed, jacobian)

    def goal(self, m):
        return self.weights @ m

    def gain(self, rows, for_goal=False):
        rows = np.array(rows, dtype=int)
        A, noise = self.A[rows], self.noise(rows)
        data, shared = A @ self.C @ A.T + noise, A @ self.C @ self.weights
        if for_goal:
            return shared @ np.linalg.solve(data, shared)
        return (np.linalg.slogdet(data)[1] - np.linalg.slogdet(noise)[1]) / 2


@pytest.mark.parametrize("for_goal", [False, True])
@pytest.mark.parametrize(("seed", "noise", "correlation"), [(0, 0.05, 0), (1, 1e-5, 0), (2, 3, 0), (3, 0.3, 0.8)])
def test_a_design_is_within_two_percent_of_exhaustive_search(for_goal, seed, noise, correlation):
    case = Case(18, seed=seed, noise=noise, correlation=correlation)
    design = mud.choose_sensors(case.model(), 4, case.goal if for_goal else None)
    best = max(case.gain(rows, for_goal) for rows in itertools.combinations(range(18), 4))
    totals = [case.gain(design.indices[:count], for_goal) for count in range(1, 5)]
    assert totals[-1] > 0.98 * best
    np.testing.assert_allclose(np.cumsum(design.gains), totals, rtol=0.02)
    assert design.linearizations == 1
    if for_goal:
        left = case.weights @ case.C @ case.weights - np.array([0, *totals])
        np.testing.assert_allclose(design.std, np.sqrt(left), rtol=0.3)


@pytest.mark.parametrize("for_goal", [False, True])
def test_ten_thousand_candidates_take_few_solves_and_beat_random_designs(for_goal):
    case, generator = Case(10_000, unknowns=200), np.random.default_rng(0)
    design = mud.choose_sensors(case.model(), 8, case.goal if for_goal else None)
    random = max(case.gain(generator.choice(10_000, 8, replace=False), for_goal) for _ in range(3000))
    assert case.gain(design.indices, for_goal) > random
    assert design.gains.sum() == pytest.approx(case.gain(design.indices, for_goal), rel=0.02)
    assert design.solves < 150


def test_one_candidate_that_sees_what_thousands_do_not_is_found():
    case = Case(5000, unknowns=300, blur=1e-4, noise=0.01)
    case.A[:, 100:], case.A[77], case.deviations[77] = 0, 0, 1
    case.A[77, -1], case.weights = 2, np.eye(300)[-1]
    assert mud.choose_sensors(case.model(), 1, case.goal).indices.tolist() == [77]


def test_fixed_sensors_and_groups_of_unequal_size():
    case, groups = Case(14), np.array(list("abacbdeefgahij"))
    design = mud.choose_sensors(case.model(), 2, groups=groups, fixed=["A", 3])

    def gain(names):
        return case.gain(np.flatnonzero(np.isin(groups, ["a", "d", *names])))

    assert sorted(design.names) == list(max(itertools.combinations("bcefghij", 2), key=gain))
    assert design.gains.sum() == pytest.approx(gain(design.names) - gain([]))
    np.testing.assert_allclose(design.single_gains, [gain([name]) - gain([]) for name in "abcdefghij"], atol=1e-9)
    assert set(groups[design.rows]) == {"a", "d", *design.names}


def test_an_earlier_result_sets_the_spread():
    first = Case(6, seed=5, noise=0.01)
    first.A[:, 15:] = 0
    result, case = mud.solve(first.model()), Case(18)
    model = case.model()
    for earlier, density in [(result, result.updated), (result.posterior, result.posterior)]:
        design = mud.choose_sensors(model, 3, earlier=earlier)
        case.C = density.covariance(np.eye(30))
        assert design.gains.sum() == pytest.approx(max(map(case.gain, itertools.combinations(range(18), 3))), rel=0.02)


@pytest.mark.parallel
def test_a_model_or_goal_that_is_flat_at_the_mean_is_judged_at_draws():
    observed = scipy.stats.norm(np.zeros(2), 0.1)
    cubic = mud.FunctionModel(lambda m: np.array([0.1 * m[0], 5 * m[1] ** 3]), [0, 0], 1, observed)
    design = mud.choose_sensors(cubic, 1)
    assert (design.indices.tolist(), design.linearizations) == ([1], 4)
    linear = mud.FunctionModel(lambda m: m, [0, 0], 1, observed)
    assert mud.choose_sensors(linear, 1, lambda m: 0.1 * m[0] + 5 * m[1] ** 2).indices.tolist() == [1]


def test_last_digits_that_agree_by_chance_are_not_taken_for_a_slope():
    """A step of 0.001 along the draw changes one digit, and one of 0.003 three."""
    goal = Quantity(lambda m: round(10 * m[0] + 3 * m[1], 2), ArrayLayout(2, None))
    assert Slopes(goal, np.zeros((2, 1)), np.eye(2, 1))(np.eye(2))[1] == pytest.approx(3, rel=0.05)


@pytest.mark.parallel
def test_a_goal_with_few_digits_takes_longer_steps():
    case = Case(18)
    design = mud.choose_sensors(case.model(), 3, lambda m: round(case.goal(m), 2))
    best = max(case.gain(rows, True) for rows in itertools.combinations(range(18), 3))
    assert case.gain(design.indices, True) > 0.98 * best


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"count": 0}, "count must be a whole number"),
        ({"count": 5, "fixed": [0, 1]}, "only 4 candidates are free"),
        ({"fixed": [6]}, "fixed has 6, which is not one of the 6 candidates"),
        ({"fixed": "tip"}, "fixed has 'tip'"),
        ({"groups": [0, 1]}, "each of the 6 data"),
        ({"goal": 3}, "goal must be a function"),
        ({"goal": lambda m: m}, "goal must return one number"),
        ({"goal": lambda m: np.nan}, "value of goal must be finite"),
        ({"goal": lambda m: 1}, "same value at every parameter"),
        ({"earlier": "result.h5"}, "earlier must be a result"),
    ],
)
def test_bad_input_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        mud.choose_sensors(Case(6).model(), **{"count": 2} | settings)


def test_a_wrong_jacobian_is_refused():
    case = Case(6)
    with pytest.raises(ValueError, match="derivatives are wrong"):
        mud.choose_sensors(case.model(lambda m: case.A @ m, lambda m: case.A[::-1]), 2)


def test_the_picture_marks_the_chosen_points(tmp_path):
    case = Case(12)
    design = mud.choose_sensors(case.model(), 3, case.goal, fixed=0)
    points = np.c_[case.places, np.zeros(12), np.arange(12)]
    progress, where = mud.plot_design(design, tmp_path / "design.png", points).axes[:2]
    np.testing.assert_array_equal(progress.lines[0].get_ydata(), design.std)
    np.testing.assert_array_equal(where.lines[1].get_xydata(), points[design.indices][:, [0, 2]])
    np.testing.assert_array_equal(mud.plot_design(design).axes[1].lines[1].get_xdata(), design.indices)
    with pytest.raises(ValueError, match="a row for each of the 12 candidates"):
        mud.plot_design(design, points=points[1:])
