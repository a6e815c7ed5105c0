"""The wheel, the messages for a broken set-up, and the scripts that start the project."""

import os
import re
import shutil
import string
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def execute(command, folder, **variables):
    variables = os.environ | {"PYTHONPATH": str(ROOT)} | {key: str(value) for key, value in variables.items()}
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=200)


def python(code, folder, hidden=(), **variables):
    """Run code in a new process, in which the hidden packages are not installed."""
    prelude = f"import sys; sys.modules.update(dict.fromkeys({hidden!r})); import hippylib_mud as mud\n"
    return execute([sys.executable, "-c", prelude + code], folder, **variables)


def refusal(folder, hidden=(), **variables):
    """The message of the ImportError that asking for a name that needs FEniCS raises."""
    code = "try: mud.write_paraview\nexcept ImportError as error: print('REFUSED', error)"
    process = python(code, folder, hidden, **variables)
    assert "REFUSED" in process.stdout, process.stderr
    return process.stdout.partition("REFUSED")[2]


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_wheel_holds_every_module_and_the_types(tmp_path):
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "hippylib_mud", tmp_path / "hippylib_mud")
    process = python("import setuptools.build_meta as backend; backend.build_wheel('dist')", tmp_path)
    assert process.returncode == 0, process.stderr
    (wheel,) = tmp_path.glob("dist/*.whl")
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    modules = {str(path.relative_to(tmp_path)) for path in tmp_path.glob("hippylib_mud/**/*.py")}
    assert shipped == modules | {"hippylib_mud/py.typed", "hippylib_mud/__init__.pyi"}


PDE_STACK = ("dolfin", "hippylib", "mpi4py", "petsc4py", "h5py", "threadpoolctl")


def test_array_layer_needs_no_fenics(tmp_path):
    code = "print(mud.LinearGaussianProblem([[2.0]], [0.0], 1.0, [3.0], 0.01).mud_point[0])"
    process = python(code, tmp_path, PDE_STACK)
    assert process.returncode == 0, process.stderr
    assert float(process.stdout) == pytest.approx(3 / 2)


def test_missing_fenics(tmp_path):
    assert "fenics-dolfin from conda-forge" in refusal(tmp_path, PDE_STACK)


def test_missing_hippylib(tmp_path):
    message = refusal(tmp_path, ("hippylib",))
    assert "FEniCS is installed" in message
    assert "pip install hippylib" in message


SOLVE_AND_SAVE = """
import scipy.stats
model = mud.FunctionModel(lambda m: 2 * m, [0.0], 1.0, scipy.stats.norm(3.0, 0.1))
result = mud.solve(model)
print(result.mud_point[0])
result.save("result.h5")
"""


@pytest.mark.parametrize(
    ("hidden", "remedy"), [(PDE_STACK, "pip install h5py"), (("h5py",), "same HDF5 as FEniCS")], ids=["pip", "conda"]
)
def test_only_files_need_h5py(tmp_path, hidden, remedy):
    process = python(SOLVE_AND_SAVE, tmp_path, hidden)
    assert float(process.stdout) == pytest.approx(3 / 2)
    assert remedy in process.stderr.rpartition("ImportError")[2]
    assert list(tmp_path.iterdir()) == []


def test_broken_h5py(tmp_path):
    (tmp_path / "h5py.py").write_text("raise ValueError('Not a datatype')")
    assert "same HDF5 as FEniCS" in python(SOLVE_AND_SAVE, tmp_path).stderr.rpartition("ImportError")[2]


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_launcher_of_another_mpi(tmp_path, variable):
    message = refusal(tmp_path, **{variable: 4})
    assert "started 4 processes" in message
    assert f"set {variable}=1" in message


def test_solve_refuses_the_launcher_of_another_mpi(tmp_path):
    """`solve` itself loads without FEniCS, so the check must wait for the model."""
    process = python("solve = mud.solve; import dolfin; solve(None)", tmp_path, SLURM_STEP_NUM_TASKS=4)
    assert "started 4 processes" in process.stderr


def test_other_errors_are_not_blamed_on_fenics(tmp_path):
    process = python("mud.LinearGaussianProblem", tmp_path, (*PDE_STACK, "numpy"))
    assert process.stderr.splitlines()[-1].startswith("ModuleNotFoundError")
    assert "FEniCS" not in process.stderr


def test_run_builds_again_only_after_a_change_or_a_failure(tmp_path):
    checkout, log = tmp_path / "my checkout", tmp_path / "builds"
    checkout.mkdir()
    shutil.copy(ROOT / "run", checkout)
    # Stands in for `micromamba env create --yes --quiet --prefix PREFIX --file FILE`.
    script(tmp_path / "bin/micromamba", f'mkdir -p "$6"; cat "$8" >>"{log}"; grep -qv broken "$8"')
    script(tmp_path / "bin/python", f'echo "$2" >>"{tmp_path}/scripts"')
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"

    def run(specification):
        (checkout / "environment.yml").write_text(specification + "\n")
        command = [checkout / "run", "-c", "pass"]
        return execute(command, tmp_path, PATH=path, HIPPYLIB_MUD_HOME=tmp_path / "home").returncode

    assert [run(text) for text in ("first", "first", "broken", "broken", "second")] == [0, 0, 1, 1, 0]
    assert log.read_text().split() == ["first", "broken", "broken", "second"]
    assert (tmp_path / "scripts").read_text().splitlines() == [
        "import hippylib",
        "pass",
        "pass",
        "import hippylib",
        "pass",
    ]


def test_run_fetches_micromamba_when_pyenv_lacks_the_projects_python(tmp_path):
    for name in ("run", "environment.yml", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    micromamba = script(tmp_path / "micromamba", 'mkdir -p "$6"')
    # Stands in for pyenv's shim, and for the installation by `python3 - PREFIX`.
    install = f'if [ "$1" = - ]; then mkdir -p "$2/bin"; cp "{micromamba}" "$2/bin"; fi'
    script(tmp_path / "bin/python3", f"[ ! -e .python-version ] || exit 127\n{install}")
    script(tmp_path / "bin/python", 'echo "$@"')
    for name in ("bash", "cksum", "cp", "cut", "dirname", "env", "head", "mkdir", "rm", "touch"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    process = execute([tmp_path / "run", "script.py"], tmp_path, PATH=tmp_path / "bin", HIPPYLIB_MUD_HOME="home")
    assert process.stdout == "script.py\n", process.stderr


def test_a_clone_that_asks_for_crlf_gets_the_same_bytes(tmp_path):
    source, clone = tmp_path / "source", tmp_path / "clone"
    names = [".gitattributes", ".dockerignore", "run", "environment.yml", "tests/data/version_1.h5"]
    names += [f"docker/{path.name}" for path in ROOT.glob("docker/*")]
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    for name in names:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    git = ["git", "-c", "core.autocrlf=true", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "--message=test"], ["clone", ".", clone]):
        assert execute([*git, *command], source, GIT_CONFIG_GLOBAL=os.devnull).returncode == 0
    assert [name for name in names if (clone / name).read_bytes() != (ROOT / name).read_bytes()] == []
    assert execute([clone / "run", "--help"], tmp_path).stderr.startswith("usage:")


def image_variables(home):
    """What the Dockerfile gives every process, with the environment moved to `home`."""
    variables = {"PATH": os.defpath}
    for name, value in re.findall(r"^ENV (\w+)=(.*)", (ROOT / "docker/Dockerfile").read_text(), re.MULTILINE):
        variables[name] = str(home) if name == "HIPPYLIB_MUD_HOME" else string.Template(value).substitute(variables)
    return variables


@pytest.fixture
def image(tmp_path):
    """An image's environment, whose python prints its arguments."""
    image = tmp_path / "image"
    script(image / "current/bin/python", 'echo "$@"')
    (image / "compiled").mkdir()
    (image / "compiled/form.so").write_text("compiled form")
    return image


@pytest.fixture
def entrypoint(image, tmp_path):
    """The container's entry point for a user with no home."""
    variables = image_variables(image) | {"HOME": "/nonexistent", "TMPDIR": tmp_path}
    return lambda *arguments, **more: execute([ROOT / "docker/entrypoint", *arguments], tmp_path, **variables | more)


def test_a_command_that_skips_the_entrypoint_finds_python_and_the_cache(image):
    command = ["sh", "-c", 'python found; cat "$DIJITSO_CACHE_DIR/form.so"']
    process = subprocess.run(command, env=image_variables(image), capture_output=True, text=True, timeout=60)
    assert process.stdout == "found\ncompiled form"


def test_entrypoint_shares_the_cache_with_commands_that_skip_it(entrypoint, image):
    assert entrypoint("sh", "-c", 'touch "$DIJITSO_CACHE_DIR/new.so"').returncode == 0
    assert (image / "compiled/new.so").exists()


@pytest.mark.parametrize("options", [[], ["--sensors", "5"]])
def test_entrypoint_runs_the_main_demo(entrypoint, options):
    assert entrypoint(*options).stdout.strip() == " ".join([f"{ROOT}/demos/advection_diffusion.py", *options])


@pytest.mark.parametrize("cache", ["", "mounted"])
def test_entrypoint_gives_a_command_its_own_copy_of_the_cache(entrypoint, tmp_path, cache):
    command = 'cd "$DIJITSO_CACHE_DIR"; cat form.so; touch new.so; exit 3'
    process = entrypoint("sh", "-c", command, DIJITSO_CACHE_DIR=cache)
    assert (process.stdout, process.returncode) == ("compiled form", 3)
    assert not (tmp_path / "image/compiled/new.so").exists()
