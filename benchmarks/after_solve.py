"""All that comes after the solve: samples, variances, ensembles, checks, files, pictures, and start-up."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import dolfin as dl
import hippylib as hp
import numpy as np
from mpi4py import MPI

import hippylib_mud as mud
from benchmarks.measure import COMM, header, measured, row
from hippylib_mud.problems.convection import convection
from hippylib_mud.problems.flow import flow
from hippylib_mud.problems.synthetic import solve_state

SAMPLES = 1000
CONSISTENT = 200
STOCK_SOLVES = 20
STOCK_MODES = 800  # stock's default of 200 leaves errors of about 40%


def gaussian(cells: int) -> None:
    """Beside hIPPYlib's low-rank posterior, which is given our eigenpairs for free."""
    model = convection(cells, 100).model
    result = mud.solve(model)
    stock = hp.GaussianLRPosterior(model.prior, *result.eigenpairs)
    stock.mean = result.map_point
    noise, initial, sample = dl.Vector(), result.map_point.copy(), result.map_point.copy()
    model.prior.init_vector(noise, "noise")

    def stock_samples() -> None:
        for _ in range(SAMPLES):
            hp.parRandom.normal(1.0, noise)
            stock.sample(noise, initial, sample)

    size = result.mud_point.size()
    ours, theirs = measured(lambda: result.updated.sample(SAMPLES, seed=0)).seconds, measured(stock_samples).seconds
    row(f"{SAMPLES} samples", size, f"{ours:.2f} / {theirs:.1f}", f"**{theirs / ours:.1f}×**", "exact / exact")

    exact = result.posterior.pointwise_variance(tolerance=0).get_local()
    mine = measured(lambda: result.posterior.pointwise_variance())
    other = measured(partial(stock.pointwise_variance, method="Randomized", r=STOCK_MODES))
    errors = [COMM.allreduce(np.abs(v.get_local() / exact - 1).max(), op=MPI.MAX) for v in (mine.value, other.value[0])]
    row(
        f"pointwise variance; stock with {STOCK_MODES} modes",
        size,
        f"{mine.seconds:.2f} / {other.seconds:.1f}",
        f"**{other.seconds / mine.seconds:.1f}×**",
        f"{errors[0]:.1%} / {errors[1]:.1%}",
    )


def nonlinear(cells: int, folder: Path) -> dict[str, float]:
    case = flow(cells, 50, noise=0.004)
    result, path = mud.solve(case.model), folder / "result.h5"
    samples = measured(lambda: result.sample_consistent(100, seed=0))
    work = {
        "check_consistency, 100 samples": lambda: result.check_consistency(samples.value),
        "save": lambda: result.save(path),
        "load": lambda: mud.load(path, case.model),
        "write_paraview, 100 samples": lambda: mud.write_paraview(
            folder / "s.xdmf", case.model.prior.Vh, samples.value
        ),
        "plot_points": lambda: mud.plot_points(result, folder / "plot.png", case.truth),
        "plot_deviations, with three variances": lambda: mud.plot_deviations(result, folder / "plot.png"),
        "plot_spectrum": lambda: mud.plot_spectrum(result, folder / "plot.png"),
    }
    times = {"solve": result.seconds, "sample_consistent, 100 samples": samples.seconds}
    return times | {name: measured(call).seconds for name, call in work.items()}


def consistent(sensors: int) -> None:
    """One exact sample, pilot included, in the time of one stock forward solve. Each rank has a copy of the model."""
    model = flow(64, sensors, comm=dl.MPI.comm_self).model
    result = mud.solve(model, comm=COMM)
    solve_state(model.problem, result.mud_point)  # which compiles
    stock = measured(lambda: [solve_state(model.problem, result.mud_point) for _ in range(STOCK_SOLVES)])
    samples = measured(lambda: result.sample_consistent(CONSISTENT, seed=0))
    ratio = samples.seconds / CONSISTENT / (stock.seconds / STOCK_SOLVES)
    row(sensors, result.rank, f"{samples.seconds:.1f}", f"**{ratio:.2f}**", samples.value.effort)


def main() -> None:
    header("task", "parameters", "seconds", "ratio", "largest error")
    for cells in (50, 160):
        gaussian(cells)

    with tempfile.TemporaryDirectory() as own:
        folder = Path(COMM.bcast(own))
        _, small, large = (nonlinear(cells, folder) for cells in (4, 16, 64))  # the first compiles
    header("nonlinear flow", "seconds, 16² cells", "seconds, 64² cells")
    for name in small:
        row(name, f"{small[name]:.2f}", f"{large[name]:.2f}")

    header("data", "rank", f"seconds for {CONSISTENT} samples", "each, in stock solveFwd times", "effort")
    for sensors in (50, 300):
        consistent(sensors)

    if COMM.size == 1:
        header("warm start-up", "seconds")
        for code in ("import hippylib", "from hippylib_mud import solve", "from hippylib_mud import DensityProblem"):
            start = partial(subprocess.run, [sys.executable, "-c", code], check=True)
            runs = [measured(start) for _ in range(3)]
            row(f"`{code}`", f"{min(run.seconds for run in runs):.2f}")


if __name__ == "__main__":
    mud.abort_on_error()
    main()
