"""The plots draw the numbers that they claim to, and the whole layer works without FEniCS."""

import errno
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import hippylib_mud as mud

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 3)), columns=["a", "b", "c"])


@pytest.fixture(scope="module")
def problem():
    return mud.DensityProblem(TABLE, TABLE[["a", "b"]], stats.norm([0.5, -0.5], 0.5))


def assert_follows(histogram, distribution):
    heights, edges, _ = histogram.get_data()
    assert np.abs(np.cumsum(heights * np.diff(edges)) - distribution.cdf(edges[1:])).max() < 0.03


def test_a_picture_that_fails_leaves_the_earlier_file_whole(problem, tmp_path, monkeypatch):
    mud.plot_push_forward(problem, tmp_path / "plot")
    path = tmp_path / "plot.png"
    before = path.read_bytes()
    assert before.startswith(b"\x89PNG")

    def fill_the_disk(figure, target, **options):
        (target.write if hasattr(target, "write") else Path(target).write_bytes)(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Figure, "savefig", fill_the_disk)
    with pytest.raises(OSError, match=r"No space.*plot\.png"):
        mud.plot_push_forward(problem, path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_push_forward(problem, tmp_path):
    ax = mud.plot_push_forward(problem, tmp_path / "new" / "plot.png").axes[1]
    assert (tmp_path / "new" / "plot.png").exists()
    assert ax.get_xlabel() == "b"
    assert_follows(ax.patches[0], stats.norm())
    assert_follows(ax.patches[1], stats.norm(-0.5, 0.5))
    x, y = ax.lines[0].get_data()
    assert np.abs(y - stats.norm.pdf(x, -0.5, 0.5)).max() < 0.1


def test_marginals_and_scatter(problem):
    first, second = mud.plot_marginals(problem, parameters=[" C", 0]).axes
    assert_follows(first.patches[1], stats.norm())
    assert_follows(second.patches[1], stats.norm(0.5, 0.5))
    updated = mud.plot_scatter(problem).axes[0].collections[1].get_offsets()
    assert np.allclose(updated.mean(axis=0), [0.5, -0.5], atol=0.05)
    with pytest.raises(ValueError, match="no column 3"):
        mud.plot_scatter(problem, parameters=(0, 3))
    with pytest.raises(ValueError, match="no column 'd'"):
        mud.plot_marginals(problem, parameters="d")


def test_a_failure_is_drawn_without_an_update():
    with pytest.warns(mud.PredictabilityWarning):
        figure = mud.plot_push_forward(mud.DensityProblem(TABLE, TABLE["a"], stats.norm(20, 0.1)))
    assert "fails" in figure.texts[0].get_text()
    assert len(figure.axes[0].patches) == 1
    assert figure.axes[0].get_xlim()[0] < 0 < 20 < figure.axes[0].get_xlim()[1]


def test_the_layer_needs_no_fenics_or_mpi():
    script = """
import sys
sys.modules.update(dict.fromkeys(["dolfin", "ufl", "hippylib", "mpi4py", "petsc4py", "pandas"]))
import scipy.stats, hippylib_mud as mud
runs = mud.evaluate_model(sum, mud.LinearGaussianProblem([1, 1], 0, 1, 0, 1).sample(500))
mud.plot_scatter(mud.iterate_updates(runs.samples, [(runs.qoi, scipy.stats.norm(0, 0.5))]))
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
