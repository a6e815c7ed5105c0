"""Stored results and ParaView files on a full disk, with damage, and in other programs' hands."""

import dataclasses
import os
import resource
import shutil
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import dolfin as dl
import h5py
import numpy as np
import pytest
from models import darcy
from reference import WORLD

import hippylib_mud as mud
from hippylib_mud.output import hdf5, integrity, storage

ROOT = Path(__file__).parents[2]
VERSION_1 = ROOT / "tests/data/version_1.h5"


@pytest.fixture
def result():
    return mud.load(VERSION_1, darcy())


@pytest.fixture(params=["version 1", "new"])
def stored(request, result, tmp_path):
    path = tmp_path / "run.h5"
    if request.param == "new":
        result.save(path)
    else:
        shutil.copy(VERSION_1, path)
    return path


def content(result):
    arrays = [result.mud_point.get_local(), result.map_point.get_local(), result.directions, result.spectrum]
    values = [array.tolist() for array in (*arrays, *result.data.values())]
    scalars = [getattr(result, name) for name in storage._SCALARS]
    return repr([values, scalars, list(result.data), result.history, result.predictability, result.factorize])


def files_in(folder):
    WORLD.barrier()
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    WORLD.barrier()
    return files


@contextmanager
def files_limited_to(size):
    """A disk that fills up, with no privileges needed."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


WRITERS = {
    "run.h5": lambda result, path: result.save(path),
    "run.xdmf": lambda result, path: mud.write_paraview(path, result.model.prior.Vh, [result.mud_point] * 9),
    # So long a name makes the XML the larger file, which fails after the heavy data are whole.
    "long.xdmf": lambda result, path: mud.write_paraview(path, result.model.prior.Vh, {"m" * 10**5: result.mud_point}),
}


@pytest.mark.parallel
@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_raises_on_every_rank_and_leaves_the_earlier_files(name, result, shared_path):
    WRITERS[name](result, shared_path / name)
    before = files_in(shared_path)
    result = dataclasses.replace(result, mud_point=result.map_point)
    for size in np.linspace(0, max(map(len, before.values())) - 1, 12, dtype=int):
        with pytest.raises(OSError, match=f"too large.*{name}"), files_limited_to(size):
            WRITERS[name](result, shared_path / name)
        assert files_in(shared_path) == before
    WRITERS[name](result, shared_path / name)
    assert files_in(shared_path) != before


def test_a_flipped_bit_is_refused_or_changes_nothing(stored, result):
    whole, expected = stored.read_bytes(), content(mud.load(stored, result.model))
    heap = whole.index(b"GCOL")  # the text attributes, on which HDF5 keeps no checksum
    superblock = whole.index(b"\x89HDF")
    anywhere = np.random.default_rng(0).choice(8 * len(whole), 300, replace=False)
    for bit in [*anywhere, *range(8 * heap, 8 * (heap + 152), 3), *range(8 * superblock, 8 * (superblock + 48), 3)]:
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << int(bit % 8)
        stored.write_bytes(damaged)
        try:
            loaded = mud.load(stored, result.model)
        except ValueError as error:
            assert str(stored) in str(error)  # noqa: PT017
        else:
            assert content(loaded) == expected


def test_a_truncated_file_is_refused(stored, result):
    whole = stored.read_bytes()
    for size in [*range(0, len(whole), 512), len(whole) - 1]:
        stored.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated, damaged"):
            mud.load(stored, result.model)


def test_a_new_file_is_plain_hdf5_with_the_content_of_version_1(result, tmp_path):
    result.save(tmp_path / "run.h5")
    with h5py.File(tmp_path / "run.h5") as new, h5py.File(VERSION_1, locking=False) as old:
        assert dict(new.attrs).items() >= (dict(old.attrs) | {"version": 4}).items()
        for name in ("spectrum", "data/observed", "history"):
            np.testing.assert_array_equal(new[name], old[name])
        rows = [np.lexsort(file["unknowns"][()].T) for file in (new, old)]
        for name in ("unknowns", "mud_point", "directions"):
            np.testing.assert_allclose(new[name][()][rows[0]], old[name][()][rows[1]], atol=1e-9)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_loads_while_h5py_has_it_open(stored, result, mode):
    expected = content(mud.load(stored, result.model))
    with h5py.File(stored, mode):
        assert content(mud.load(stored, result.model)) == expected
    code = f"import h5py, sys; file = h5py.File(sys.argv[1], {mode!r}); print('open', flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", code, stored], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"open\n"
        assert content(mud.load(stored, result.model)) == expected
        other.communicate(timeout=60)


def test_files_need_neither_flock_nor_fenics(tmp_path):
    (tmp_path / "lock.c").write_text("#include <errno.h>\nint flock(int f, int o) { errno = ENOLCK; return -1; }")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "lock.so", "lock.c"], cwd=tmp_path, check=True, timeout=60)
    code = """
import pathlib, sys
sys.modules.update(dict.fromkeys(["dolfin", "hippylib", "mpi4py", "petsc4py"]))
import numpy as np
from hippylib_mud.output import hdf5
path = pathlib.Path("run.h5")
hdf5.write_sealed(path, lambda file: None, {"a": ((3,), "i8")}, [("a", np.arange(3))])
with hdf5.reading(path, "a test") as file:
    print(file["a"][()])
"""
    variables = os.environ | {"LD_PRELOAD": str(tmp_path / "lock.so"), "PYTHONPATH": str(ROOT)}
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=variables, capture_output=True, timeout=60)
    assert process.stdout == b"[0 1 2]\n", process.stderr


def test_writing_and_checking_hold_one_slab_at_a_time(tmp_path):
    path, slabs, rows = tmp_path / "large.h5", 64, 2**15
    shapes = dict.fromkeys("ab", ((slabs * rows,), "f8"))
    tracemalloc.start()
    hdf5.write_sealed(path, lambda file: None, shapes, ((n, np.full(rows, i)) for i in range(slabs) for n in "ab"))
    with hdf5.reading(path, "a test") as file:
        assert file["b"][::rows].tolist() == list(range(slabs))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < path.stat().st_size / 8


def test_an_outline_too_large_for_the_cache_of_hdf5_is_whole(tmp_path):
    def describe(file):
        file.update({f"small/{i}": [i] for i in range(3000)})
        file.attrs["long"] = np.arange(10**4)

    shapes = {f"large/{i}": ((1, 2), "i8") for i in range(3000)}
    hdf5.write_sealed(tmp_path / "many.h5", describe, shapes, ((n, np.full((1, 2), i)) for i, n in enumerate(shapes)))
    with h5py.File(tmp_path / "many.h5") as file:
        assert all(file[f"small/{i}"][0] == file[f"large/{i}"][0, 1] == i for i in range(0, 3000, 7))
        assert file.attrs["long"][-1] == 9999


def test_missing_rows_are_never_stored_as_zeros(tmp_path):
    with pytest.raises(RuntimeError, match="'a': 1"):
        hdf5.write_sealed(tmp_path / "short.h5", lambda file: None, {"a": ((3,), "f8")}, [("a", np.ones(2))])
    assert not list(tmp_path.iterdir())


def test_an_edited_result_is_refused(result, tmp_path):
    result.save(tmp_path / "run.h5")
    with h5py.File(tmp_path / "run.h5", "r+") as file:
        assert file.userblock_size == integrity.SEAL_BYTES
        file["mud_point"][0] = 7
    with pytest.raises(ValueError, match="Editing a stored result"):
        mud.load(tmp_path / "run.h5", result.model)


@pytest.mark.parallel
@pytest.mark.parametrize("beside_an_xdmf", [False, True])
@pytest.mark.parametrize("other", ["readings", "attributes", "text", "additions"])
def test_paraview_never_overwrites_another_h5_file(other, beside_an_xdmf, result, shared_path):
    V, heavy = result.model.prior.Vh, shared_path / "lab.h5"
    if beside_an_xdmf:
        mud.write_paraview(shared_path / "lab.xdmf", V, result.mud_point)
    if WORLD.rank == 0 and other == "text":
        heavy.write_text("not HDF5")
    elif WORLD.rank == 0:
        with h5py.File(heavy, "a" if other == "additions" else "w") as file:
            (file.attrs if other == "attributes" else file)["strain"] = [1.0, 2.0]
    before = files_in(shared_path)
    with pytest.raises(FileExistsError, match=r"lab\.h5, which holds something else"):
        mud.write_paraview(shared_path / "lab.xdmf", V, result.map_point)
    assert files_in(shared_path) == before


@pytest.mark.parallel
def test_paraview_replaces_its_own_files_and_those_of_dolfin(result, shared_path):
    V, path = result.model.prior.Vh, shared_path / "lab.xdmf"
    with dl.XDMFFile(WORLD, str(path)) as file:
        file.write(dl.Function(V), 0.0)
    WORLD.barrier()
    for count in (3, 0, 2):
        mud.write_paraview(path, V, [result.mud_point] * count)
    with h5py.File(shared_path / "lab.h5", locking=False) as file:
        assert list(file["VisualisationVector"]) == ["0", "1"]
