"""How solves, time, memory and reductions grow with the mesh and the data."""

import argparse
import cProfile
import pstats

from petsc4py import PETSc

import hippylib_mud as mud
from benchmarks.measure import header, measured, row
from hippylib_mud.problems.convection import convection

# cells along an edge, sensors, dimension, and whether to use only iterative solvers
RUNS = [
    (100, 300, 2, False),
    (316, 300, 2, False),
    (1000, 300, 2, False),
    (316, 10_000, 2, False),
    (40, 50, 3, False),
    (40, 50, 3, True),
    (80, 50, 3, True),
]


def run(cells: int, sensors: int, dimension: int, iterative: bool) -> None:
    model = convection(cells, sensors, dimension=dimension, iterative=iterative).model
    outcome = measured(lambda: mud.solve(model, factorize=False if iterative else None))
    result = outcome.value
    solvers = "iterative" if iterative else "factorized"
    sizes = (f"{dimension}-D, {solvers}", result.mud_point.size(), sensors, result.rank, result.pde_solves)
    row(*sizes, f"{outcome.seconds:.1f}", f"{outcome.megabytes:.0f}")


def reductions() -> None:
    """Count them in two solves that differ only in the number of Krylov steps."""
    PETSc.Log.begin()
    counts = []
    for noise in (0.01, 0.001):
        model, event, profile = (
            convection(330, 2000, noise).model,
            PETSc.Log.Event(f"solve {noise}"),
            cProfile.Profile(),
        )
        with event, profile:
            result = mud.solve(model)
        calls = pstats.Stats(profile).get_stats_profile().func_profiles
        ours = sum(int(calls[name].ncalls) for name in ("total", "everywhere"))
        counts.append((result.pde_solves / 16, ours, event.getPerfInfo()["numReductions"]))  # blocks of 8, both ways
    steps, ours, petscs = (more - fewer for fewer, more in zip(*counts, strict=True))
    header("reductions in one Krylov step", "ours", "PETSc's")
    row("block of 8, distributed factors", f"{ours / steps:.1f}", f"{petscs / steps:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most", type=float, default=2e6, help="leave out runs with more unknowns")
    options = parser.parse_args()
    for dimension in (2, 3):
        mud.solve(convection(4, 5, dimension=dimension).model)  # compiles
    header("steady linear", "unknowns", "data", "rank", "PDE solves", "seconds", "peak MB")
    for settings in RUNS:
        if settings[0] ** settings[2] <= options.most:
            run(*settings)
    reductions()


if __name__ == "__main__":
    mud.abort_on_error()
    main()
