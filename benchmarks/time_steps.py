"""mud.solve on a stock time-dependent problem with ever more steps, beside one of its own forward solves."""

import argparse

import hippylib_mud as mud
from benchmarks.measure import header, measured, row
from hippylib_mud.problems.heat import heat
from hippylib_mud.problems.synthetic import solve_state

CELLS, SENSORS = 16, 10


def run(steps: int) -> None:
    case = heat(CELLS, SENSORS, steps=steps)
    forward = measured(lambda: solve_state(case.model.problem, case.truth))
    ours = measured(lambda: mud.solve(case.model))
    times = f"{ours.seconds:.1f}", f"{1e3 * ours.seconds / steps:.1f}", f"{ours.seconds / forward.seconds:.1f}"
    row(steps, ours.value.pde_solves, *times, f"{ours.megabytes:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", type=int, nargs="*", default=[300, 301, 1000], help="10000 takes some minutes")
    counts = parser.parse_args().steps
    mud.solve(heat(CELLS, SENSORS).model)  # compiles
    header("steps", "PDE solves", "seconds", "ms a step", "stock forward solves", "peak MB")
    for steps in counts:
        run(steps)


if __name__ == "__main__":
    mud.abort_on_error()
    main()
