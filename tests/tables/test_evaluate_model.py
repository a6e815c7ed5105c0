"""The evaluation helper gives one result on any number of ranks, and strands none of them."""

import sys

import numpy as np
import pytest

import hippylib_mud as mud

pytestmark = pytest.mark.parallel

SAMPLES = np.arange(14).reshape(7, 2)


@pytest.fixture
def world():
    return pytest.importorskip("mpi4py.MPI").COMM_WORLD


@pytest.mark.parametrize("count", [1, 7])
def test_each_sample_is_evaluated_once_and_in_order(world, count):
    calls = []
    runs = mud.evaluate_model(lambda x: calls.append(x) or x**2, SAMPLES[:count])
    assert np.array_equal(runs.qoi, SAMPLES[:count] ** 2)
    assert world.allreduce(len(calls)) == count
    assert len(calls) <= -(-count // world.size)


def test_a_model_may_reuse_its_output_and_overwrite_its_input():
    buffer = np.zeros(1)

    def model(x):
        buffer[0], x[:] = x.sum(), 0
        return buffer

    runs = mud.evaluate_model(model, SAMPLES)
    assert np.array_equal(runs.qoi[:, 0], SAMPLES.sum(axis=1))
    assert np.array_equal(runs.samples, SAMPLES)


def test_failures_are_reported():
    def model(x):
        row = x[0] // 2
        if row == 1:
            raise RuntimeError("diverged")
        if row == 5:
            sys.exit(3)
        return {0: [1, 2], 3: np.nan}.get(row, row)

    with pytest.warns(UserWarning, match="4 of 7 model evaluations failed"):
        runs = mud.evaluate_model(model, SAMPLES)
    assert list(runs.failures) == [0, 1, 3, 5]
    assert runs.failures[1] == "RuntimeError: diverged"
    assert runs.qoi.tolist() == [[2], [4], [6]]
    assert np.array_equal(runs.samples, SAMPLES[runs.succeeded])


def test_a_model_that_never_works():
    with pytest.raises(ValueError, match="all 7 samples, first with IndexError"):
        mud.evaluate_model(lambda x: x[2], SAMPLES)


def test_bad_samples_on_one_rank_raise_on_all(world):
    with pytest.raises(ValueError, match="samples must be finite"):
        mud.evaluate_model(sum, [np.nan] if world.rank == world.size - 1 else [1])
    if world.size > 1:
        with pytest.raises(ValueError, match="differs between ranks"):
            mud.evaluate_model(sum, SAMPLES + world.rank)
