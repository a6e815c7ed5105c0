"""Predictions against distributions that are known exactly, and against simulated campaigns."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from rod import Rod, X, kernel, measured, specimens

import hippylib_mud as mud
from benchmarks.coverage import campaign, judge

ROD = Rod(reach=0.6)


@pytest.fixture(scope="module")
def result():
    return ROD.solve(measured(ROD(specimens()))[0])


@pytest.fixture(scope="module")
def plain():
    """No table: the updated density of m is N(1, 0.2²)."""
    return mud.solve(mud.FunctionModel(lambda m: m, [0.0], 4.0, scipy.stats.norm(1, 0.2)))


def test_intervals_cover_the_truth_and_are_not_much_too_wide():
    covered, widths = judge(np.array([campaign(seed) for seed in range(16)]))
    assert covered.mean() >= 0.8
    assert np.median(widths) < 1.5


def test_a_well_measured_normal_quantity_has_the_textbook_intervals():
    values = 5 + 2 * scipy.stats.norm.ppf((np.arange(30) + 0.5) / 30)
    model = mud.FunctionModel(lambda m: m, [0.0], 100.0, mud.Population(values, None, 0))
    found, deviation = mud.solve(model).predict(lambda m: m[0], seed=0, samples=4000), values.std(ddof=1)
    exact_mean = scipy.stats.t.interval(0.9, 29, 5, deviation / np.sqrt(30))
    exact_std = deviation * np.sqrt(29 / scipy.stats.chi2.ppf([0.95, 0.05], 29))
    np.testing.assert_allclose([found.mean.low, found.mean.high], exact_mean, atol=0.08)
    np.testing.assert_allclose([found.std.low, found.std.high], exact_std, rtol=0.05)
    assert found.mean.dominant == found.std.dominant == "specimens"
    # The tolerance bound of a normal population, which is the least that an unknown shape can need.
    normal_bound = 5 - deviation * scipy.stats.nct.ppf(0.95, 29, 2.326 * np.sqrt(30)) / np.sqrt(30)
    assert normal_bound - deviation < found.quantile(0.01).at_least(0.95) < normal_bound


def test_with_no_table_it_describes_the_updated_density(plain):
    found, exact = plain.predict(np.exp, seed=0, samples=4000)[0], scipy.stats.lognorm(0.2, scale=np.e)
    figures = {
        found.mean: exact.mean(),
        found.std: exact.std(),
        found.quantile(1e-4): exact.ppf(1e-4),
        found.quantile(0.9): exact.ppf(0.9),
        found.chance_above(4): exact.sf(4),
        found.chance_below(2): exact.cdf(2),
    }
    for figure, truth in figures.items():
        low, high = figure.interval(0.999)
        assert low < truth < high
        assert figure.value == pytest.approx(truth, rel=0.2)
        assert figure.dominant == "samples"
    assert "updated density" in str(found)


def test_tails_are_smooth_and_their_intervals_widen(result):
    found = result.predict(lambda m: m[X < 0.5].mean(), seed=0)
    quantiles = [found.quantile(p) for p in (0.5, 0.05, 0.01, 1e-3, 1e-4)]
    assert (np.diff([q.value for q in quantiles]) < 0).all()
    assert (np.diff([q.high - q.low for q in quantiles]) > 0).all()
    assert quantiles[-1].value < found.samples.min()
    assert found.chance_below(quantiles[3].value).value == pytest.approx(1e-3, rel=1e-6)
    assert quantiles[2].at_least(0.95) == pytest.approx(quantiles[2].low)
    assert quantiles[2].at_most(0.95) == pytest.approx(quantiles[2].high)


def test_it_says_what_would_narrow_the_interval(result):
    found = result.predict(lambda m: {"seen": m[X < 0.5].mean(), "unseen": m[-1]}, seed=0)
    assert (found["seen"].mean.dominant, found["unseen"].mean.dominant) == ("specimens", "unseen")
    assert "test more" in str(found["seen"])
    assert "add sensors" in str(found["unseen"])
    # The control variates remove the Monte Carlo error of a linear quantity, so this one oscillates.
    assert result.predict(lambda m: np.cos(10 * m[X < 0.5].mean()) ** 2, seed=0, samples=40).mean.dominant == "samples"
    noisy = 1 + np.random.default_rng(0).standard_normal((200, 1))
    model = mud.FunctionModel(lambda m: m, [0.0], 4.0, mud.Population(noisy, None, 0.8))
    assert mud.solve(model).predict(np.sum, seed=0).mean.dominant == "noise"


def test_a_measured_quantity_is_not_moved_by_what_no_sensor_sees():
    rod = Rod(2)
    exact = rod(specimens(200, sd=0.05))
    mean = rod.solve(exact, 0, sd=1.0).predict(rod, seed=0).mean
    np.testing.assert_allclose((mean.value - exact.mean(axis=0)) / exact.std(axis=0), 0, atol=0.1)
    assert ((mean.high - mean.low) / exact.std(axis=0) < 0.5).all()


def test_numbers_arrays_series_and_dictionaries_agree(plain):
    number = plain.predict(lambda m: 2 * m[0], seed=1)
    array = plain.predict(lambda m: [[m[0], 2 * m[0], 7]], seed=1)
    named = plain.predict(lambda m: {"both": [m[0], 2 * m[0]], "twice": 2 * m[0]}, seed=1)
    series = plain.predict(lambda m: pd.Series({"twice": 2 * m[0]}), seed=1)
    assert array.std.high.shape == (1, 3)
    assert array.mean.low[0, 2] == pytest.approx(7)
    for same in (array[0, 1], named["both"][1], named["twice"], series["twice"]):
        assert (same.std.value, same.std.low) == (number.std.value, number.std.low)
    assert list(named) == ["both", "twice"]
    assert "both[1]" in str(named)
    with pytest.raises(ValueError, match=r"parts \['both', 'twice'\]"):
        _ = named.mean.value


@pytest.mark.parametrize("failure", [lambda: np.nan, lambda: 1 / 0])
def test_failures_are_counted_and_reported(failure, plain):
    samples = plain.sample_consistent(500, seed=0).to_numpy()
    count = np.count_nonzero(samples > 1.3)
    with pytest.warns(RuntimeWarning, match=f"f failed in {count} of 500 calls"):
        found = plain.predict(lambda m: m[0] if m[0] <= 1.3 else failure(), seed=0)
    assert len(found.samples) == 500 - count
    assert "f failed" in str(found)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: result.predict(3), "f must be a function"),
        (lambda result: result.predict(lambda m: "long"), "failed at all 500 samples"),
        (lambda result: result.predict(lambda m: np.ones(1 + int(m[0] > 1))), "same shapes"),
        (lambda result: result.predict(np.sum, confidence=90), "between 0 and 1"),
        (lambda result: result.predict(np.sum, samples=5), "at least 40"),
        (lambda result: result.predict(np.sum).quantile(99), "between 0 and 1"),
        (lambda result: result.predict(np.sum).chance_above([1, 2]), "threshold must be one number"),
    ],
)
def test_bad_input_is_named(call, message, plain):
    with pytest.raises(ValueError, match=message):
        call(plain)


def test_the_picture_holds_the_curve_and_the_measurements(plain, tmp_path):
    found = plain.predict(lambda m: m[0], seed=0)
    curve, points = mud.plot_distribution(found, tmp_path / "m.png", [1.1, 0.9]).axes[0].lines
    np.testing.assert_allclose(curve.get_xdata(), 1 + 0.2 * curve.get_ydata(), atol=0.12)
    assert points.get_xdata().tolist() == [0.9, 1.1]
    assert (tmp_path / "m.png").exists()


def test_two_experiments_give_the_joint_spread_and_narrower_intervals_than_either():
    fields, left = specimens(), Rod(15, reach=0.5)
    experiments = [left, lambda m: left(m[..., ::-1])]
    exact = [experiment(fields) for experiment in experiments]
    tables = [measured(readings, seed=k)[0] for k, readings in enumerate(exact)]

    def stretch(function, table):
        model = mud.FunctionModel(function, 0.0, kernel(0.6, 0.3), mud.Population(table))
        return mud.solve(model).predict(lambda m: np.exp(-m).mean(), seed=0)

    both = stretch(lambda m: np.concatenate([one(m) for one in experiments]), np.hstack(tables))
    assert both.std.value == pytest.approx(np.exp(-fields).mean(axis=1).std(ddof=1), rel=0.15)
    for alone in map(stretch, experiments, tables, strict=True):
        for ours, theirs in [(both.mean, alone.mean), (both.quantile(0.95), alone.quantile(0.95))]:
            assert ours.high - ours.low < 0.8 * (theirs.high - theirs.low)


def test_the_next_campaigns_gauges_are_chosen_for_the_fitted_population(result):
    """Specimens vary far less than the initial density, so a noisy gauge tells less about them."""
    candidates = mud.FunctionModel(lambda m: m[::6], 0.0, kernel(0.6, 0.3), scipy.stats.norm(np.zeros(10), 0.25))
    design = mud.choose_sensors(candidates, 1, earlier=result)
    variance = result.population.sample(4000, seed=0).to_numpy()[:, 6 * design.indices[0]].var()
    assert design.gains[0] == pytest.approx(np.log1p(variance / 0.25**2) / 2, rel=0.1)
    with pytest.raises(ValueError, match="must list the candidates"):
        mud.choose_sensors(result.model, 1)
