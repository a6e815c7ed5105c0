"""Stored results, and files for ParaView."""

import dataclasses
import itertools
import shutil
import xml.etree.ElementTree as ET
from functools import partial
from pathlib import Path

import dolfin as dl
import h5py
import hippylib as hp
import models
import numpy as np
import pytest
from models import darcy, steady
from reference import SELF, WORLD, assert_matches, gathered

import hippylib_mud as mud
from hippylib_mud.output import storage
from hippylib_mud.output.hdf5 import write_sealed
from hippylib_mud.problems.synthetic import field

pytestmark = pytest.mark.parallel

VERSION_1 = Path(__file__).parents[1] / "data" / "version_1.h5"
VERSION_2 = VERSION_1.with_name("version_2.h5")


class Periodic(dl.SubDomain):
    def inside(self, x, on_boundary):
        return bool(on_boundary and dl.near(x[0], 0))

    def map(self, x, y):
        y[:] = x[0] - 1, x[1]


def in_space(element, comm=WORLD, diagonal="right", periodic=False):
    """A source problem whose parameter has this element."""
    mesh = dl.UnitSquareMesh(comm, 4, 4, diagonal)
    V, P = (
        dl.FunctionSpace(mesh, "P", 1),
        dl.FunctionSpace(mesh, element, constrained_domain=Periodic() if periodic else None),
    )
    walls = dl.DirichletBC(V, 0.0, "on_boundary")

    def residual(u, m, p):
        return (dl.dot(dl.grad(u), dl.grad(p)) - (m[0] + 2 * m[1] if m.ufl_shape else m) * p) * dl.dx

    stiffness = dl.Constant(0.1 if element.family() == "Lagrange" else 0)
    prior = hp.SqrtPrecisionPDE_Prior(
        P, lambda a, b: (stiffness * dl.inner(dl.grad(a), dl.grad(b)) + dl.inner(a, b)) * dl.dx
    )
    points = np.random.default_rng(0).uniform(0.1, 0.9, (20, 2))
    misfit = mud.GaussianObservation(mud.observe_points(V, points), np.sin(3 * points[:, 0]) / 20, 1e-5)
    return hp.Model(hp.PDEVariationalProblem([V, P, V], residual, walls, walls, True), prior, misfit)


P1 = dl.FiniteElement("P", "triangle", 1)
ELEMENTS = {
    "P1": P1,
    "periodic P2": dl.FiniteElement("P", "triangle", 2),
    "P2": dl.FiniteElement("P", "triangle", 2),
    "vector P2": dl.VectorElement("P", "triangle", 2),
    "DG0": dl.FiniteElement("DG", "triangle", 0),
    "DG1": dl.FiniteElement("DG", "triangle", 1),
}


def moments(model, vector):
    """Integrals that tell fields apart, whatever their numbering."""
    f, x = hp.vector2Function(vector, model.prior.Vh), dl.SpatialCoordinate(model.prior.Vh.mesh())
    f = f[0] + 3 * f[1] if f.ufl_shape else f
    return [dl.assemble(f**2 * (1 + x[0] + 2 * x[1] ** 2) * dl.dx), dl.assemble(f * x[0] * x[1] ** 2 * dl.dx)]


@pytest.mark.parametrize("direction", ["one rank to all", "all ranks to one"])
@pytest.mark.parametrize("name", ELEMENTS)
def test_a_result_loads_on_another_number_of_ranks(name, direction, shared_path, monkeypatch):
    monkeypatch.setattr(storage, "SLAB", 7)
    source, target = (
        in_space(ELEMENTS[name], comm, periodic="periodic" in name)
        for comm in (SELF, WORLD)[:: 1 if direction[0] == "o" else -1]
    )
    saved, path = mud.solve(source), shared_path / "a folder" / "résultat.h5"
    if WORLD.rank == 0 or direction[0] == "a":
        saved.save(path)
    WORLD.barrier()
    loaded = mud.load(str(path), target)
    assert str(loaded) == str(saved) or WORLD.rank > 0
    for part in (lambda r: r.mud_point, lambda r: r.map_point, lambda r: r.updated.pointwise_variance()):
        np.testing.assert_allclose(moments(target, part(loaded)), moments(source, part(saved)), rtol=1e-8)
    assert loaded.posterior.trace() == pytest.approx(saved.posterior.trace(), rel=1e-8)


@pytest.mark.parametrize("builder", [darcy, partial(steady, sensors=None), partial(steady, noise=30.0)])
def test_everything_comes_back_and_sampling_needs_no_inversion(builder, shared_path):
    saved = mud.solve(builder())
    saved.save(shared_path / "run.h5")
    loaded = mud.load(shared_path / "run.h5", saved.model)
    for name in {f.name for f in dataclasses.fields(saved)} - {"adapter", "space", "directions"}:
        values = [getattr(result, name) for result in (loaded, saved)]
        np.testing.assert_equal(*(value.get_local() if name.endswith("_point") else value for value in values))
    np.testing.assert_allclose(*(r.sample_consistent(4, seed=1).to_numpy() for r in (loaded, saved)), atol=1e-6)


@pytest.mark.parametrize("path", [VERSION_1, VERSION_2], ids=lambda path: path.stem)
def test_a_file_of_an_earlier_release_opens(path):
    model = darcy()
    result = mud.load(path, model)
    answer = models.answer_for(darcy, False)
    reproduced = np.sum(np.minimum(answer.sigma, 1) ** 2) / 20 if path == VERSION_2 else np.nan
    np.testing.assert_allclose(result.reproduced, reproduced, rtol=1e-3)
    assert_matches(result, answer, model.prior.Vh, 1e-4)
    assert result.history[-1].stage == "MUD"
    assert len(result.data["observed"]) == 20
    assert result.check_consistency(result.sample_consistent(20, seed=0))


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_earlier_file_whole(error, shared_path, monkeypatch):
    result, path = mud.solve(steady()), shared_path / "run.h5"
    result.save(path)
    before = path.read_bytes()

    def stop_halfway(slabs):
        yield from itertools.islice(slabs, 30)
        raise error("stopped halfway")

    monkeypatch.setattr(storage, "SLAB", 7)
    monkeypatch.setattr(storage, "write_sealed", lambda *given: write_sealed(*given[:-1], stop_halfway(given[-1])))
    with pytest.raises(error, match="stopped halfway"):
        result.save(path)
    assert path.read_bytes() == before
    assert list(shared_path.iterdir()) == [path]


def test_files_that_cannot_be_read(tmp_path):
    model, path, whole = darcy(), tmp_path / f"{WORLD.rank}.h5", VERSION_1.read_bytes()
    with pytest.raises(FileNotFoundError):
        mud.load(path, model)
    with h5py.File(VERSION_1) as file:
        at = file["mud_point"].id.get_chunk_info(0).byte_offset + 40
    for content in (
        b"",
        b"some text",
        whole[: len(whole) // 2],
        whole[:-8],
        whole[:at] + b"garbled!" + whole[at + 8 :],
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated, damaged, or not a stored result"):
            mud.load(path, model)
    for attribute, value, cause in [("version", 5, "version 5, newer"), ("format", "other", "not a stored result")]:
        shutil.copy(VERSION_1, path)
        with h5py.File(path, "r+") as file:
            file.attrs[attribute] = value
        with pytest.raises(ValueError, match=cause):
            mud.load(path, model)


def test_another_mesh_space_or_prior_is_refused(shared_path):
    path = shared_path / "run.h5"
    mud.solve(in_space(P1)).save(path)
    moved, shifted, wider = in_space(P1), in_space(P1), in_space(P1)
    moved.prior.Vh.mesh().coordinates()[:] *= 1.01
    shifted.prior.mean.axpy(1e-3, field("x[0]", shifted.prior.Vh))
    wider.prior = hp.BiLaplacianPrior(wider.prior.Vh, 0.1, 1.001)
    for model, cause in [
        (steady(cells=5), "another mesh or function space"),
        (in_space(ELEMENTS["P2"]), "another mesh or function space"),
        (moved, "another mesh"),
        (in_space(P1, diagonal="left"), "other cells"),
        (shifted, "another prior: its mean"),
        (wider, "another prior: its covariance"),
    ]:
        with pytest.raises(ValueError, match=cause):
            mud.load(path, model)


def test_paraview_files_hold_the_fields_and_the_samples(shared_path):
    model = steady()
    V, samples = model.prior.Vh, mud.solve(model).updated.sample(3, seed=0)
    mud.write_paraview(shared_path / "fields.xdmf", V, {'<first> & "one"': samples[0], "second": samples[1]})
    mud.write_paraview(shared_path / "samples.xdmf", V, samples)
    WORLD.barrier()
    names = [element.get("Name") for element in ET.parse(shared_path / "fields.xdmf").iter("Attribute")]
    assert names == ['<first> & "one"', "second"]
    with h5py.File(shared_path / "samples.h5", locking=False) as file:
        at = np.lexsort(np.round(file["Mesh/0/mesh/geometry"][()], 9).T)
        np.testing.assert_allclose(file["VisualisationVector/2"][()][at, 0], gathered(V, samples[2]))


def test_paraview_takes_one_field_and_refuses_one_of_another_space(shared_path):
    V = steady().prior.Vh
    mud.write_paraview(shared_path / "one.xdmf", V, field("x[0]", V))
    WORLD.barrier()
    assert len(list(ET.parse(shared_path / "one.xdmf").iter("Attribute"))) == 1
    with pytest.raises(ValueError, match="right space, which has 169 unknowns"):
        mud.write_paraview(shared_path / "one.xdmf", V, {"m": field("x[0]", darcy().prior.Vh)})


def test_a_paraview_file_never_overwrites_a_stored_result(shared_path):
    model = steady()
    result = mud.solve(model)
    mud.write_paraview(shared_path / "run.xdmf", model.prior.Vh, {"mud": result.mud_point})
    result.save(shared_path / "run.h5")
    with pytest.raises(FileExistsError, match="stored result"):
        mud.write_paraview(shared_path / "run.xdmf", model.prior.Vh, {"mud": result.mud_point})
    assert mud.load(shared_path / "run.h5", model).rank == result.rank


def test_a_space_that_could_not_be_loaded_is_refused_on_saving(shared_path):
    result = mud.solve(in_space(dl.FiniteElement("CR", "triangle", 1)))
    with pytest.raises(ValueError, match="Crouzeix-Raviart elements"):
        result.save(shared_path / "run.h5")
