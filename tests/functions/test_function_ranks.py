"""Ranks that share a function's work."""

import numpy as np
import pytest
import scipy.stats
import smooth
from scipy.sparse.linalg import aslinearoperator
from smooth import DATA, DEVIATIONS, error, model, reference

import hippylib_mud as mud
from hippylib_mud.core.parallel import world

COMM = world()
pytestmark = pytest.mark.parallel
several = pytest.mark.skipif(COMM.size == 1, reason="needs several ranks")


def test_finite_differences_are_shared():
    calls = []
    result = mud.solve(model(function=lambda m: (calls.append(1), smooth.function(m))[1], jacobian=None))
    counts = COMM.allgather(len(calls))
    assert sum(counts) == result.pde_solves
    assert min(counts) > result.pde_solves / COMM.size / 2
    assert error(result.mud_point, reference().mud_point) < 1e-4


@pytest.mark.parametrize("jacobian", [None, smooth.jacobian, lambda m: aslinearoperator(smooth.jacobian(m))])
def test_all_ranks_get_the_same_from_a_function_that_does_not_repeat_itself(jacobian, shared_path):
    generator = np.random.default_rng(COMM.rank)
    noisy = model(function=lambda m: smooth.function(m) + 1e-9 * generator.standard_normal(smooth.M), jacobian=jacobian)
    mud.solve(noisy).save(shared_path / "result.h5")
    result = mud.load(shared_path / "result.h5", noisy)
    samples = result.sample_consistent(30, seed=0)
    assert result.check_consistency(samples)
    assert len(set(COMM.allgather(samples.to_numpy().tobytes()))) == 1


@several
@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"initial_mean": smooth.MEAN + COMM.rank}, {}),
        ({"initial_covariance": 1 + COMM.rank}, {}),
        ({"observed": scipy.stats.norm(DATA, DEVIATIONS + COMM.rank)}, {}),
        ({"function": lambda m: smooth.function(m) + COMM.rank}, {}),
        ({"jacobian": None} if COMM.rank else {}, {}),
        ({}, {"seed": COMM.rank}),
        ({}, {"start": smooth.MEAN + COMM.rank}),
    ],
)
def test_inputs_that_differ_are_refused_on_every_rank(changes, options):
    with pytest.raises(ValueError, match=r"comm=MPI\.COMM_SELF"):
        mud.solve(model(**changes), **options)


@several
def test_each_rank_can_solve_its_own_problem():
    from mpi4py import MPI

    own = mud.FunctionModel(np.exp, [0], 1, scipy.stats.norm(2 + COMM.rank, 0.1))
    assert mud.solve(own, comm=MPI.COMM_SELF).mud_point == pytest.approx([np.log(2 + COMM.rank)], rel=1e-5)


def test_a_wrong_shape_is_raised_on_every_rank():
    with pytest.raises(ValueError, match="returns shape"):
        mud.solve(model(function=lambda m: m))
