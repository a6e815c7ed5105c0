"""Groups of ranks that each hold a copy of a hIPPYlib model."""

from types import SimpleNamespace

import dolfin as dl
import hippylib as hp
import numpy as np
import pytest
from petsc4py import PETSc
from reference import SELF, WORLD
from test_demos import output

import hippylib_mud as mud
from hippylib_mud.fenics.solver_communicators import SolverRebinder
from hippylib_mud.problems.flow import flow

several = pytest.mark.skipif(WORLD.size == 1, reason="needs several ranks")


def copy(**changes):
    return flow(**{"cells": 6, "sensors": 12, "comm": SELF} | changes).model


@pytest.mark.parallel
def test_copies_get_the_samples_of_one_alone_also_from_a_file(shared_path):
    model = copy()
    alone = mud.solve(model).sample_consistent(41, seed=1)
    mud.solve(model, comm=WORLD).save(shared_path / "result.h5")
    result = mud.load(shared_path / "result.h5", model, comm=WORLD)
    samples = result.sample_consistent(41, seed=1)
    np.testing.assert_allclose(samples.to_numpy(), alone.to_numpy(), atol=1e-6)
    assert samples.effort.proposals == alone.effort.proposals > 1
    assert result.check_consistency(samples)


@pytest.mark.parallel
def test_files_are_written_by_the_first_group_only(tmp_path):
    """Each rank has a folder of its own here, so that it shows who wrote."""
    model, folder = copy(), tmp_path / str(WORLD.rank)
    result, V = mud.solve(model, comm=WORLD), model.prior.Vh
    result.save(folder / "result.h5")
    mud.plot_points(result, folder / "points.png")
    mud.plot_spectrum(result, folder / "spectrum.png")
    mud.write_paraview(folder / "samples.xdmf", V, result.updated.sample(3)[:2])
    mud.write_paraview(folder / "point.xdmf", V, result.mud_point, comm=WORLD)
    assert len(list(folder.glob("*"))) == (7 if WORLD.rank == 0 else 0)
    with pytest.raises(FileExistsError, match="holds something else"):
        mud.write_paraview(folder / "result.xdmf", V, result.mud_point, comm=WORLD)


def renumbered():
    dl.parameters["reorder_dofs_serial"] = False
    try:
        return copy()
    finally:
        dl.parameters["reorder_dofs_serial"] = True


def with_other_prior():
    model = copy()
    return hp.Model(model.problem, hp.BiLaplacianPrior(model.prior.Vh, 0.1, 0.6, robin_bc=True), model.misfit)


def unsolvable():
    def fail(state, x):
        raise RuntimeError("no licence")

    model = copy()
    model.problem.solveFwd = fail
    return model


@several
@pytest.mark.parallel
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: copy(cells=5), "differ in their mesh"),
        (renumbered, "numbering"),
        (with_other_prior, "differ in their prior"),
        (lambda: copy(contrast=1.1), "differ in their data"),
        (unsolvable, "no licence"),
    ],
)
def test_copies_that_differ_are_refused_on_every_rank(other, message):
    model = [copy(), other()][WORLD.rank == 1]  # both, since compiling is collective
    with pytest.raises(ValueError, match=message):
        mud.solve(model, comm=WORLD)


def create_model_with_world_solvers(prior_name):
    """Return a copy whose prior and PDE have hIPPYlib's Krylov solvers, which are on COMM_WORLD."""
    model = copy(cells=3, sensors=4, multigrid=True)
    V = model.prior.Vh
    prior = {
        "bi-Laplacian": lambda: model.prior,
        "Laplacian": lambda: hp.LaplacianPrior(V, 1.0, 4.0),
        "mixed": lambda: mud.mixed_prior(V, std=0.5, length=0.5),
    }[prior_name]()
    return hp.Model(model.problem, prior, model.misfit)


def get_solvers(model):
    owners = [model.problem, model.prior, model.prior.R, model.prior.Rsolver]
    values = [value for owner in owners for value in getattr(owner, "__dict__", {}).values()]
    return [value for value in values if isinstance(value, dl.PETScKrylovSolver)]


@several
@pytest.mark.parallel
@pytest.mark.parametrize("prior_name", ["bi-Laplacian", "Laplacian", "mixed"])
def test_copies_share_unequal_work_with_solvers_on_comm_world(prior_name):
    model = create_model_with_world_solvers(prior_name)
    solvers = get_solvers(model)
    assert {solver.ksp().comm.size for solver in solvers} == {WORLD.size}
    expected = mud.solve(model, factorize=True)
    result = mud.solve(model, comm=WORLD, factorize=False)
    np.testing.assert_allclose(result.mud_point.get_local(), expected.mud_point.get_local(), atol=1e-4)
    samples = result.sample_consistent(3, seed=1).to_numpy()
    np.testing.assert_allclose(samples, expected.sample_consistent(3, seed=1).to_numpy(), atol=1e-3)
    assert get_solvers(model) == solvers


@several
@pytest.mark.parallel
@pytest.mark.parametrize("factorize", [None, False])
def test_one_rank_solves_alone_with_solvers_on_comm_world(factorize):
    model = create_model_with_world_solvers("bi-Laplacian")
    model.problem.solver = dl.PETScLUSolver()
    expected = mud.solve(model, factorize=True).updated.sample(2, seed=0).to_numpy()
    mud.solve(model, factorize=factorize)  # on every rank, since compiling is collective
    if WORLD.rank == 0:
        samples = mud.solve(model, factorize=factorize).updated.sample(2, seed=0)
        np.testing.assert_allclose(samples.to_numpy(), expected, atol=1e-3)
    WORLD.barrier()


@several
@pytest.mark.parallel
def test_a_solver_that_cannot_be_cloned_is_refused_by_name():
    model = create_model_with_world_solvers("bi-Laplacian")
    model.problem.solver_adj_inc.ksp().getPC().setType("fieldsplit")
    solvers = get_solvers(model)
    with pytest.raises(ValueError, match=r"model\.problem\.solver_adj_inc is on a communicator .* 'fieldsplit'"):
        mud.solve(model, comm=WORLD, factorize=False)
    assert get_solvers(model) == solvers
    model.problem.solver_adj_inc = dl.PETScKrylovSolver(PETSc.KSP().create(SELF))
    model.problem.solver_adj_inc.parameters["relative_tolerance"] = 1e-12
    assert mud.solve(model, comm=WORLD, factorize=False).converged


@several
@pytest.mark.parallel
def test_solvers_in_containers_are_replaced_and_restored():
    solver = hp.PETScKrylovSolver(SELF, "gmres", "hypre_amg")
    solver.ksp().getPC().setHYPREType("boomeramg")  # dolfin leaves it unset
    solver.parameters["relative_tolerance"] = 1e-11
    owner = SimpleNamespace(in_list=[solver], in_tuple=(1, solver), in_dict={"key": solver})
    owner.parent = owner
    with SolverRebinder(SELF).rebind(owner, "model"):
        clone = owner.in_list[0]
        assert owner.in_tuple[1] is owner.in_dict["key"] is clone
        assert (clone.ksp().comm.size, clone.ksp().getType()) == (1, "gmres")
        assert clone.ksp().getPC().getHYPREType() == "boomeramg"
        assert clone.parameters["relative_tolerance"] == 1e-11
    assert owner.in_list[0] is owner.in_tuple[1] is owner.in_dict["key"] is solver


@pytest.mark.launches
def test_groups_of_two_ranks_exchange_blocks_and_hear_of_one_ranks_failure():
    script = """
from mpi4py import MPI
from hippylib_mud.core.groups import Groups
world = MPI.COMM_WORLD
own = world.Split(world.rank % 2)
groups = Groups(own, world)
assert groups.share(lambda i: (i, own.rank, own.allreduce(1)), 5) == [(i, own.rank, 2) for i in range(5)]
try:
    groups.share(lambda i: own.allreduce(1) + float("no licence" if world.rank == 3 else 0), 5)
except ValueError as error:
    print(f"heard: {error}")
"""
    assert output("-c", script, ranks=4).count("no licence") == 4
