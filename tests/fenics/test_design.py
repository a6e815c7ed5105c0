"""Choosing sensors for hIPPYlib models, against exhaustive search on a dense Jacobian."""

import itertools

import hippylib as hp
import models
import numpy as np
import pandas as pd
import pytest
from reference import SELF, WORLD, Dense

import hippylib_mud as mud
from hippylib_mud.problems.synthetic import scatter


def information(rows):
    return np.linalg.slogdet(np.eye(len(rows)) + rows @ rows.T)[1] / 2


@pytest.mark.parallel
def test_a_sensors_times_are_one_choice():
    dense = Dense(models.heat(SELF), linear=True)
    rows = (dense.jacobian(dense.mean) @ dense.root).reshape(2, 7, -1)
    gains = {pair: information(np.vstack(rows[:, pair])) for pair in itertools.combinations(range(7), 2)}
    design = mud.choose_sensors(models.heat(), 2)
    assert tuple(sorted(design.indices)) == max(gains, key=gains.get)
    assert design.gains.sum() == pytest.approx(max(gains.values()))


@pytest.mark.parallel
def test_a_goal_among_many_candidates():
    serial, model = models.steady(SELF, 2000), models.steady(WORLD, 2000)
    dense, B = Dense(serial, linear=True), mud.observe_points(model.prior.Vh, [(0.3, 0.6)])
    rows = dense.jacobian(dense.mean) @ dense.root
    slopes = mud.observe_points(serial.prior.Vh, [(0.3, 0.6)]).array()[0] @ dense.root

    def gain(chosen):
        shared = rows[chosen] @ slopes
        return shared @ np.linalg.solve(np.eye(len(chosen)) + rows[chosen] @ rows[chosen].T, shared)

    design, generator = mud.choose_sensors(model, 5, lambda m: mud.readings(B, m)), np.random.default_rng(0)
    assert gain(design.indices) > max(gain(generator.choice(2000, 5, replace=False)) for _ in range(3000))
    assert design.gains.sum() == pytest.approx(gain(design.indices), rel=0.02)
    assert design.solves < 2000 / 5


def test_experiments_share_the_named_sensors_of_one_B():
    case = models.steady(cells=4)
    V, points = case.prior.Vh, scatter(5, 2, seed=0, margin=0.25)
    frames = [pd.DataFrame(points[:3], list("abc")), pd.DataFrame(points[3:], list("de"))]
    misfits = [mud.GaussianObservation(mud.observe_points(V, frames[i]), np.zeros(3 - i), 1e-4) for i in (0, 1, 0)]
    model = hp.Model(mud.Experiments([case.problem] * 3), case.prior, hp.MultiStateMisfit(misfits))
    design = mud.choose_sensors(model, 1, fixed=["a", "b", "c", "d"])
    assert design.names == ["e"]
    assert mud.choose_sensors(model, 1, fixed=["a", "c", "d", "e"]).indices.tolist() == [1]
    assert len(design.single_gains) == 5


def test_a_misfit_with_no_list_of_data_is_refused():
    with pytest.raises(ValueError, match="must list the candidates"):
        mud.choose_sensors(models.steady(sensors=None, cells=4), 2)
